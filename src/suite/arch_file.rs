//! Reads and writes the keys that describe an arch.

use itertools::Itertools;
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
    let matrix_cores: Vec<_> = fields.list("matrix_cores").iter().map(matrix_core).collect::<Read<_>>()?;
    let hardware = Hardware::new(&name, warp, shared_bytes, fp8, &features, &matrix_cores);
    Ok(Arch { vendor, fp8, precision: Precision { matrix_cores, ..Precision::default() }, hardware })
}

/// Its keys other than `matrix_cores`, each with its value, and then the entries of that one.
fn entries(Arch { vendor, fp8, precision, hardware }: &Arch) -> (Vec<String>, Vec<String>) {
    let Hardware { name, warp, shared_bytes, .. } = hardware;
    let features = Feature::ALL.iter().filter(|&&feature| hardware.has(feature)).join(", ");
    let keys = format!(
        "arch: {name};vendor: {vendor};warp: {warp};shared_memory: {shared_bytes};fp8: {fp8};features: [{features}]"
    );
    let core = |core: &MatrixCore| {
        let assumed = if core.assumed { ", assumed: true" } else { "" };
        format!("{{inputs: [{}], {}{assumed}}}", core.inputs.join(", "), core.figures())
    };
    (keys.split(';').map(str::to_owned).collect(), precision.matrix_cores.iter().map(core).collect())
}

/// The text of its file.
pub fn written(arch: &Arch) -> String {
    let (keys, cores) = entries(arch);
    let cores = cores.iter().map(|core| format!("\n  - {core}")).pad_using(1, |_| " []".to_owned()).join("");
    format!("{}\nmatrix_cores:{cores}", keys.join("\n"))
}

pub fn in_one_line(arch: &Arch) -> String {
    let (keys, cores) = entries(arch);
    format!("{{{}, matrix_cores: [{}]}}", keys.join(", "), cores.join(", "))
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
