//! What a GraphDef must say of an operator that MLIR leaves to the types: its type attributes and its outputs' names.

use xconv_ir::{Result, require, unsupported};

use crate::read::source::{Attribute, Attributes, Type};

/// Operators, their inputs and their outputs.
///
/// An input is the attribute that holds its type, or `_` for none. `N*T` is a run of `N` inputs of type `T`, and `*T`
/// is a run whose types are listed in `T`. An output is its name, then perhaps a colon and the same.
const DECLARATIONS: &[(&str, &str, &str)] = &[
    ("Const", "", "output:dtype"),
    ("VarHandleOp", "", "resource"),
    ("ReadVariableOp", "_", "value:dtype"),
    ("AssignVariableOp", "_ dtype", ""),
    ("PartitionedCall", "*Tin", "output:*Tout"),
    ("If StatelessIf", "Tcond *Tin", "output:*Tout"),
    ("StatelessWhile While", "*T", "output:*T"),
    ("Abs Ceil Cos Erf Exp Expm1 Floor Invert IsFinite IsNan Log Log1p Neg OnesLike Reciprocal", "T", "y"),
    ("Rint Round Rsqrt Sigmoid Sign Sin Sqrt Square Tanh ZerosLike", "T", "y"),
    ("Elu LeakyRelu Relu Relu6 Selu Softplus Softsign", "T", "activations"),
    ("Softmax", "T", "softmax"),
    ("LogSoftmax", "T", "logsoftmax"),
    ("LogicalNot", "_", "y"),
    ("ComplexAbs", "T", "y:Tout"),
    ("Imag Real", "T", "output:Tout"),
    ("Cast", "SrcT", "y:DstT"),
    ("Bitcast", "T", "output:type"),
    ("Add AddV2 Atan2 Div DivNoNan FloorDiv FloorMod Maximum Minimum Mod Mul Pow RealDiv Sub", "T _", "z"),
    ("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift SquaredDifference TruncateDiv TruncateMod", "T _", "z"),
    ("Equal Greater GreaterEqual Less LessEqual NotEqual", "T _", "z"),
    ("LogicalAnd LogicalOr", "_ _", "z"),
    ("AddN", "N*T", "sum"),
    ("ClipByValue", "T _ _", "output"),
    ("Conv2DBackpropInput Select SelectV2", "_ T _", "output"),
    ("BatchMatMulV2 BiasAdd Conv2D Conv3D DepthwiseConv2dNative", "T _", "output"),
    ("Conv3DBackpropInputV2", "Tshape T _", "output"),
    ("MatMul", "T _", "product"),
    ("BatchMatMulV3", "Ta Tb", "output:Tout"),
    ("Einsum Pack", "N*T", "output"),
    ("AvgPool AvgPool3D DepthToSpace Identity LRN MaxPool MaxPool3D Rank SpaceToDepth Squeeze", "T", "output"),
    ("BroadcastTo Max Mean Min Prod ReverseV2 Sum", "T Tidx", "output"),
    ("All Any", "_ Tidx", "output"),
    ("ArgMax ArgMin", "T Tidx", "output:output_type"),
    ("Cumprod Cumsum", "T Tidx", "out"),
    ("TopKV2", "T Tk", "values indices:index_type"),
    ("Reshape", "T Tshape", "output"),
    ("ExpandDims", "T Tdim", "output"),
    ("Transpose", "T Tperm", "y"),
    ("ConcatV2", "N*T Tidx", "output"),
    ("Unpack", "T", "output:num*_"),
    ("Split", "_ T", "output:num_split*_"),
    ("SplitV", "T Tlen _", "output:num_split*_"),
    ("Slice", "T Index _", "output"),
    ("StridedSlice", "T Index _ _", "output"),
    ("TensorStridedSliceUpdate", "T Index _ _ _", "output"),
    ("MirrorPad Pad", "T Tpaddings", "output"),
    ("PadV2", "T Tpaddings _", "output"),
    ("ReverseSequence", "T Tlen", "output"),
    ("Tile", "T Tmultiples", "output"),
    ("SpaceToBatchND", "T Tblock_shape Tpaddings", "output"),
    ("BatchToSpaceND", "T Tblock_shape Tcrops", "output"),
    ("ResizeBilinear ResizeNearestNeighbor", "T _", "resized_images"),
    ("GatherV2", "Tparams Tindices Taxis", "output"),
    ("GatherNd", "Tparams Tindices", "output"),
    ("ScatterNd", "Tindices T _", "output"),
    ("OneHot", "TI _ T _", "output"),
    ("UnsortedSegmentMax UnsortedSegmentMin", "T Tindices Tnumsegments", "output"),
    ("UnsortedSegmentProd UnsortedSegmentSum", "T Tindices Tnumsegments", "output"),
    ("MatrixSetDiag", "T _", "output"),
    ("RandomStandardNormal RandomUniform", "T", "output:dtype"),
    ("Multinomial", "T _", "output:output_dtype"),
    ("Where", "T", "index"),
    ("Unique", "T", "y idx:out_idx"),
    ("Shape Size", "T", "output:out_type"),
    ("Fill", "index_type T", "output"),
    ("Range", "Tidx _ _", "output"),
    ("RFFT2D", "Treal _", "output:Tcomplex"),
    ("NonMaxSuppressionV4", "T _ _ T_threshold _", "selected_indices valid_outputs"),
    ("NonMaxSuppressionV5", "T _ _ _ _ _", "selected_indices selected_scores valid_outputs"),
    ("FakeQuantWithMinMaxArgs", "_", "outputs"),
    ("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", "_ _ _", "outputs"),
    ("UniformDequantize UniformQuantize", "Tin _ _", "output:Tout"),
    ("UniformRequantize", "Tin _ _ _ _", "output:Tout"),
    ("UniformQuantizedAdd", "T _ _ _ _ _ _ _", "output"),
    ("UniformQuantizedClipByValue", "T _ _ _ _", "output"),
    ("UniformQuantizedConvolution UniformQuantizedDot", "Tin _ _ _ _ _ _ _", "output:Tout"),
    ("UniformQuantizedConvolutionHybrid UniformQuantizedDotHybrid", "Tlhs Trhs _ _", "output:Tout"),
];

pub(super) struct Declaration {
    inputs: &'static str,
    outputs: &'static str,
}

impl Declaration {
    pub fn of(op: &str) -> Result<Self> {
        let row = DECLARATIONS.iter().find(|(names, ..)| names.split(' ').any(|name| name == op));
        let &(_, inputs, outputs) = row.ok_or_else(|| unsupported!("xconv does not write this operator"))?;
        Ok(Self { inputs, outputs })
    }

    /// Adds the attributes that follow from the types, and returns the name of each result, such as `output:0`.
    pub fn complete(&self, operands: &[&Type], results: &[&Type], attributes: &mut Attributes) -> Result<Vec<String>> {
        bind(&self.inputs.split_whitespace().collect::<Vec<_>>(), operands, "operands", attributes)?;
        let outputs = self.outputs.split_whitespace().map(|output| output.split_once(':').unwrap_or((output, "_")));
        let (names, slots): (Vec<&str>, Vec<&str>) = outputs.unzip();
        let counts = bind(&slots, results, "results", attributes)?;
        Ok(names.iter().zip(counts).flat_map(|(name, count)| (0..count).map(move |i| format!("{name}:{i}"))).collect())
    }
}

/// Shares `types` out among `slots`, at most one of which is a run, and returns how many each got.
fn bind(slots: &[&str], mut types: &[&Type], role: &str, attributes: &mut Attributes) -> Result<Vec<usize>> {
    let singles = slots.iter().filter(|slot| !slot.contains('*')).count();
    let fits = if singles == slots.len() { types.len() == singles } else { types.len() >= singles };
    require!(fits, "it cannot have {} {role}", types.len());
    let run = types.len() - singles;
    let element = |ty: &&Type| Attribute::Element(ty.element.clone());
    let mut counts = Vec::new();
    for slot in slots {
        let taken;
        (taken, types) = types.split_at(if slot.contains('*') { run } else { 1 });
        let stated = match slot.split_once('*') {
            None => vec![(*slot, taken.first().map(element))],
            Some(("", list)) => vec![(list, Some(Attribute::List(taken.iter().map(element).collect())))],
            Some((count, ty)) => vec![(count, Some(Attribute::Int(run as i64))), (ty, taken.first().map(element))],
        };
        let stated = stated.into_iter().filter(|(name, _)| *name != "_");
        attributes.extend(stated.filter_map(|(name, value)| Some((name.to_owned(), value?))));
        counts.push(taken.len());
    }
    Ok(counts)
}
