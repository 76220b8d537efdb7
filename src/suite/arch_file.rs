//! Reads the keys that describe an arch.

use te_check_references::{CoreRounding, MatrixCore, Precision, names};

use super::node::{Fields, Node, Read};
use crate::arch::{Arch, Feature, Hardware, canonical_name};

pub const KEYS: &[&str] = &["arch", "vendor", "warp", "shared_memory", "fp8", "features", "matrix_cores"];

pub fn read(fields: Fields) -> Read<Arch> {
    let features =
        fields.list("features").iter().map(|node| node.parse::<Feature>().map(|feature| feature.to_string()));
    Ok(Arch {
        vendor: fields.required("vendor")?.parse()?,
        fp8: fields.required("fp8")?.parse()?,
        precision: Precision {
            matrix_cores: fields.list("matrix_cores").iter().map(matrix_core).collect::<Read<_>>()?,
            ..Precision::default()
        },
        hardware: Hardware {
            name: canonical_name(&fields.required("arch")?.word()?),
            warp: fields.required("warp")?.value("32 or 64", |warp| [32, 64].contains(warp))?,
            shared_bytes: fields.required("shared_memory")?.value("a number of bytes", |&bytes| bytes > 0)?,
            features: features.collect::<Read<_>>()?,
        },
    })
}

fn matrix_core(node: &Node) -> Read<MatrixCore> {
    let fields = node.fields(&["inputs", "products", "fraction_bits", "rounding", "flushes", "assumed"])?;
    let input = |name: &str| names::position("input", name, MatrixCore::INPUTS.iter().copied());
    Ok(MatrixCore {
        inputs: fields.required("inputs")?.each(|node| Ok(MatrixCore::INPUTS[node.read(input)?]))?,
        products: fields.required("products")?.value("a number from 1", |&products| products > 0)?,
        fraction_bits: fields.required("fraction_bits")?.value("1 to 52", |bits| (1..=52).contains(bits))?,
        rounding: fields.optional("rounding", Node::parse)?.unwrap_or(CoreRounding::Truncate),
        flushes: fields.optional("flushes", Node::flag)?.unwrap_or(false),
        assumed: fields.optional("assumed", Node::flag)?.unwrap_or(false),
    })
}
