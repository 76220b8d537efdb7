//! The GPUs of this machine, of either vendor, and how a program is given some of them.

use std::path::Path;

use itertools::Itertools;

use crate::arch::Vendor;
use crate::backend::{self, Gpu, NoGpu};

/// NVIDIA's, or else AMD's. Only command tests can use the latter.
pub fn find_gpus() -> Result<Vec<Gpu>, NoGpu> {
    backend::find_gpus().or_else(|why| {
        let masks = ["ROCR_VISIBLE_DEVICES", mask_variable(Vendor::Amd)].map(|name| std::env::var(name).ok());
        Some(amd_gpus(Path::new("/"), &masks)).filter(|gpus| !gpus.is_empty()).ok_or(why)
    })
}

fn mask_variable(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Nvidia | Vendor::Cpu => "CUDA_VISIBLE_DEVICES",
        Vendor::Amd => "HIP_VISIBLE_DEVICES",
    }
}

/// The variable that shows a program just these GPUs. Ordinals count within the mask that this process has.
pub fn mask(vendor: Vendor, ordinals: &[usize]) -> (&'static str, String) {
    let inherited = std::env::var(mask_variable(vendor)).unwrap_or_default();
    let entry = |&ordinal: &usize| {
        let entry = inherited.split(',').nth(ordinal).map(str::trim).filter(|entry| !entry.is_empty());
        entry.map_or_else(|| ordinal.to_string(), str::to_owned)
    };
    (mask_variable(vendor), ordinals.iter().map(entry).join(","))
}

/// From the kernel driver's topology, narrowed by each mask in turn.
fn amd_gpus(root: &Path, masks: &[Option<String>]) -> Vec<Gpu> {
    let nodes = (0..).map(|node| root.join(format!("sys/class/kfd/kfd/topology/nodes/{node}")));
    let arch = |node: std::path::PathBuf| {
        let text = std::fs::read_to_string(node.join("properties")).ok()?;
        let number = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u32>().ok());
        let version = number("gfx_target_version ").filter(|&version| version > 0)?;
        // A container sees the topology of the whole host, but only its own device files.
        let present = root.join(format!("dev/dri/renderD{}", number("drm_render_minor ")?)).exists();
        present.then(|| format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100))
    };
    let mut archs: Vec<_> = nodes.take_while(|node| node.is_dir()).filter_map(arch).collect();
    for mask in masks.iter().flatten() {
        archs = mask.split(',').map_while(|entry| archs.get(entry.trim().parse::<usize>().ok()?).cloned()).collect();
    }
    archs.into_iter().enumerate().map(|(ordinal, arch)| Gpu { ordinal, name: format!("AMD {arch}"), arch }).collect()
}

#[cfg(test)]
mod tests {
    use te_check_reports::files::write_atomically;

    use super::*;

    #[test]
    fn amd_gpus_are_the_nodes_that_have_a_device_file_and_pass_the_masks() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: String, text: String| write_atomically(&root.path().join(name), text.as_bytes()).unwrap();
        for (node, (version, minor)) in [(0, 0), (90402, 128), (90500, 129), (90010, 130)].into_iter().enumerate() {
            let properties = format!("simd_count 4\ngfx_target_version {version}\ndrm_render_minor {minor}\n");
            write(format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"), properties);
        }
        [128, 130].into_iter().for_each(|minor| write(format!("dev/dri/renderD{minor}"), String::new()));
        let archs =
            |mask: Option<&str>| amd_gpus(root.path(), &[mask.map(str::to_owned)]).into_iter().map(|gpu| gpu.arch);
        assert_eq!([None, Some("1"), Some("")].map(|mask| archs(mask).join(" ")), ["gfx942 gfx90a", "gfx90a", ""]);
    }
}
