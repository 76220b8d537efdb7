//! AMD GPUs as the kernel driver lists them, and the variables that hide some.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::fp8_flavour;
use crate::arch::Vendor;
use crate::backend::Gpu;

/// The mask that HIP applies, after ROCr has applied its own. An empty one hides every GPU.
pub fn visible_devices() -> Option<String> {
    ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].into_iter().find_map(|name| std::env::var(name).ok())
}

/// With its UUID, as masks spell it.
fn read_node(root: &Path, node: PathBuf) -> Option<(Gpu, String)> {
    let text = std::fs::read_to_string(node.join("properties")).ok()?;
    let number = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok());
    let version = number("gfx_target_version ").filter(|&version| version > 0)? as u32;
    let (major, minor) = (version / 10_000, version / 100 % 100);
    let arch = format!("gfx{major}{minor:x}{:x}", version % 100);
    let gpu = Gpu {
        ordinal: 0,
        name: format!("AMD {arch}"),
        arch,
        vendor: Vendor::Amd,
        warp: number("wave_front_size ")? as u32,
        shared_bytes: number("lds_size_in_kb ")? as u32 * 1024,
        fp8: fp8_flavour((major, minor)),
    };
    // A container sees the topology of the whole host, but only its own device files.
    let present = root.join(format!("dev/dri/renderD{}", number("drm_render_minor ")?)).exists();
    present.then(|| (gpu, format!("GPU-{:016x}", number("unique_id ").unwrap_or(0))))
}

/// Narrowed by each mask in turn. A mask ends at its first entry that names no GPU.
pub fn gpus(root: &Path, masks: &[Option<String>]) -> Vec<Gpu> {
    let nodes = (0..).map(|node| root.join(format!("sys/class/kfd/kfd/topology/nodes/{node}")));
    let mut found = nodes.take_while(|node| node.is_dir()).filter_map(|node| read_node(root, node)).collect_vec();
    for mask in masks.iter().flatten() {
        let position = |entry: &str| match entry.parse::<usize>() {
            Ok(position) => (position < found.len()).then_some(position),
            Err(_) => found.iter().position(|(_, uuid)| entry.starts_with("GPU-") && uuid.starts_with(entry)),
        };
        found = mask.split(',').map(str::trim).map_while(position).unique().map(|at| found[at].clone()).collect();
    }
    found.into_iter().enumerate().map(|(ordinal, (gpu, _))| Gpu { ordinal, ..gpu }).collect()
}

#[cfg(test)]
mod tests {
    use te_check_reports::files::write_atomically;

    use super::*;

    #[test]
    fn gpus_are_the_nodes_that_have_a_device_file_and_pass_the_masks() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: String, text: String| write_atomically(&root.path().join(name), text.as_bytes()).unwrap();
        for (node, version) in [0, 90402, 90010, 90500].into_iter().enumerate() {
            let properties = format!(
                "lds_size_in_kb 64\nwave_front_size 64\ngfx_target_version {version}\ndrm_render_minor {}\nunique_id {}\n",
                127 + node,
                0xa0 + node
            );
            write(format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"), properties);
        }
        [128, 130].into_iter().for_each(|minor| write(format!("dev/dri/renderD{minor}"), String::new()));
        let seen = |masks: &[&str]| {
            let masks = masks.iter().map(|&mask| Some(mask.to_owned())).collect_vec();
            gpus(root.path(), &masks).iter().map(|gpu| format!("{}/{}", gpu.arch, gpu.fp8)).join(" ")
        };
        assert_eq!(seen(&[]), "gfx942/fnuz gfx950/ocp");
        assert_eq!(seen(&["1,1,7,0"]), "gfx950/ocp");
        assert_eq!(seen(&["GPU-00000000000000a3,0", "1"]), "gfx942/fnuz");
        assert_eq!(seen(&[""]), "");
    }
}
