//! NumPy's names for element types.

use xconv_ir::DType;

/// NumPy's code for each element type that it has.
pub(super) const TYPE_CODES: [(DType, &str); 13] = [
    (DType::Bool, "|b1"),
    (DType::I8, "|i1"),
    (DType::I16, "<i2"),
    (DType::I32, "<i4"),
    (DType::I64, "<i8"),
    (DType::U8, "|u1"),
    (DType::U16, "<u2"),
    (DType::U32, "<u4"),
    (DType::U64, "<u8"),
    (DType::F16, "<f2"),
    (DType::F32, "<f4"),
    (DType::F64, "<f8"),
    (DType::C64, "<c8"),
];

/// The element type of a code, in either byte order.
pub(super) fn dtype_of(code: &npyz::TypeStr) -> Option<DType> {
    let code = code.to_string();
    TYPE_CODES.iter().find(|(_, known)| known[1..] == code[1..]).map(|&(dtype, _)| dtype)
}
