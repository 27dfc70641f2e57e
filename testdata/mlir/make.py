"""Writes the other forms of forms.mlir and recent.mlir, with JAX's copy of MLIR."""

from pathlib import Path

from jax._src.interpreters import mlir
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo
from jaxlib.mlir.dialects import mhlo

HERE = Path(__file__).parent
# One for each version of the container (0, 1, 3, 4 and 6), then two with newer operators.
VERSIONS = ("0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.0.0", "1.8.0", "1.15.0")


def parse(name: str) -> ir.Module:
    return ir.Module.parse((HERE / f"{name}.mlir").read_text())


def write_bytecode(name: str, version: str) -> None:
    artifact = stablehlo.serialize_portable_artifact(parse(name), version, allow_other_dialects=True)
    (HERE / f"{name}.{version}.mlirbc").write_bytes(artifact)


def main() -> None:
    mhlo.register_mhlo_passes()
    with mlir.make_ir_context() as context:
        # JAX does not load the quant dialect, but reading an artifact does.
        stablehlo.deserialize_portable_artifact(context, stablehlo.serialize_portable_artifact_str("", VERSIONS[0]))
        module = parse("forms")
        (HERE / "forms.generic.mlir").write_text(str(module.operation.get_asm(print_generic_op_form=True)))
        passmanager.PassManager.parse("builtin.module(stablehlo-legalize-to-hlo)").run(module.operation)
        (HERE / "forms.mhlo.mlir").write_text(str(module))
        for version in VERSIONS:
            write_bytecode("forms", version)
        write_bytecode("recent", VERSIONS[-1])


if __name__ == "__main__":
    main()
