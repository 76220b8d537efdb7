//! Reads the keys that describe an arch.

use te_check_references::{CoreRounding, MatrixCore, Precision, names};

use super::node::{Fields, Node, Read};
use crate::arch::{Arch, Feature, Hardware, Vendor};

pub const KEYS: &[&str] = &["arch", "vendor", "warp", "shared_memory", "fp8", "features", "matrix_cores"];

pub fn read(fields: Fields) -> Read<Arch> {
    let (vendor, fp8) = (fields.required("vendor")?.parse()?, fields.required("fp8")?.parse()?);
    let name = fields.required("arch")?.word()?;
    let warp = fields.required("warp")?.value("32 or 64", |warp| [32, 64].contains(warp))?;
    let shared_bytes = fields.required("shared_memory")?.value("a number of bytes", |&bytes| bytes > 0)?;
    let features: Vec<_> =
        fields.list("features").iter().map(|node| feature(node, vendor, warp)).collect::<Read<_>>()?;
    Ok(Arch {
        vendor,
        fp8,
        precision: Precision {
            matrix_cores: fields.list("matrix_cores").iter().map(matrix_core).collect::<Read<_>>()?,
            ..Precision::default()
        },
        hardware: Hardware::new(&name, warp, shared_bytes, fp8, &features),
    })
}

/// It gives the arch as the text of a file.
pub fn note_on_missing(Arch { vendor, fp8, hardware, .. }: &Arch) -> String {
    let Hardware { name, warp, shared_bytes, .. } = hardware;
    format!(
        "{name} has no arch file, so it got a strict profile with no features and no matrix cores; to change that, \
         start from `{{arch: {name}, vendor: {vendor}, warp: {warp}, shared_memory: {shared_bytes}, fp8: {fp8}}}` \
         and give the file with --suite"
    )
}

fn feature(node: &Node, vendor: Vendor, warp: u32) -> Read<Feature> {
    match node.parse()? {
        Feature::Mma if (vendor, warp) != (Vendor::Nvidia, 32) => {
            Err(node.error("`mma` needs `vendor: nvidia` and `warp: 32`"))
        }
        Feature::Mfma if (vendor, warp) != (Vendor::Amd, 64) => {
            Err(node.error("`mfma` needs `vendor: amd` and `warp: 64`"))
        }
        feature => Ok(feature),
    }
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
