//! `xconv run`.

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args, _out: &mut dyn std::io::Write) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}
