fn main() -> std::process::ExitCode {
    xconv::cli::main(std::env::args_os()).into()
}
