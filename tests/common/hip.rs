//! Stand-in AMD GPUs. tests/stand_ins/hip_runtime.cpp says what they can do.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::finish;

/// As HIP describes an MI325: its target, the lanes of a warp, and its bytes of shared memory.
pub const GFX942: &str = "gfx942:sramecc+:xnack-/64/65536";
pub const GFX950: &str = "gfx950:sramecc+:xnack-/64/163840";

/// The folder of the stand-in runtime, hipRTC and comgr.
pub fn libraries() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("rocm/lib");
        std::fs::create_dir_all(&folder).unwrap();
        let files = [("hip_runtime", "libamdhip64.so"), ("hiprtc", "libhiprtc.so.6"), ("hiprtc", "libamd_comgr.so.2")];
        for (source, library) in files {
            // Another test's process may be using the old file.
            let fresh = tempfile::NamedTempFile::new_in(&folder).unwrap().into_temp_path();
            let source = format!("{}/tests/stand_ins/{source}.cpp", env!("CARGO_MANIFEST_DIR"));
            finish(Command::new("c++").args(["-std=c++17", "-shared", "-fPIC", &source, "-o"]).arg(&fresh)).expect(0);
            fresh.persist(folder.join(library)).unwrap();
        }
        folder
    })
}

/// The variables for [`super::Scratch::run_with`] that make a machine with these GPUs. Later words override them.
pub fn machine(gpus: &[&str]) -> String {
    let visible: Vec<_> = (0..gpus.len()).map(|ordinal| ordinal.to_string()).collect();
    let runtime = libraries().join("libamdhip64.so");
    format!(
        "'LD_PRELOAD={}' STAND_IN_GPUS={} HIP_VISIBLE_DEVICES={}",
        runtime.display(),
        gpus.join(","),
        visible.join(",")
    )
}
