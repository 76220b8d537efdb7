//! Compiles kernels to AMD code objects: with hipRTC, or with clang where that is absent or does not know the arch.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::hiprtc;
use crate::backend::device::Unit;
use crate::backend::hosted::cache;
use crate::backend::hosted::toolchain::{self, Driver};
use crate::backend::{Stop, environment};

const INPUT: &str = "kernel.cu";
const OUTPUT: &str = "kernel.co";
const OPTIONS: [&str; 4] = ["-O3", "-std=c++17", "-w", "-DTE_TARGET_HIP"];
/// It needs no part of ROCm. Version 5 is the newest code object that every ROCm 6 and 7 loads.
const CLANG_OPTIONS: &str = "-x hip --offload-device-only --no-gpu-bundle-output -nogpuinc -nogpulib \
                             -mcode-object-version=5 -fno-color-diagnostics -fno-crash-diagnostics";
/// hipRTC takes further options from these, and an option such as `-include` adds a header.
const HIPRTC_OPTION_VARIABLES: [&str; 3] =
    ["HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND", "AMD_COMGR_DRIVER_OPTIONS_APPEND"];
const PROBE: &str = "extern \"C\" __attribute__((global)) void probe() {}\n";

/// A compiler for one arch.
pub struct Compiler {
    /// `hiprtc` or `clang`.
    pub family: &'static str,
    pub version: String,
    tool: Tool,
}

enum Tool {
    /// The arguments of `te-check`, and the fingerprints of hipRTC and comgr.
    Hiprtc {
        arguments: Vec<OsString>,
        fingerprints: String,
    },
    Clang {
        driver: Driver,
        options: String,
    },
}

impl Compiler {
    /// `runtime` is the HIP runtime in use, whose own hipRTC comes first.
    pub fn find(arch: &str, runtime: Option<&Path>) -> Result<Self> {
        let hiprtc = std::iter::once(Self::hiprtc(arch, runtime).ok_or("hipRTC was not found"));
        let clang = std::iter::once_with(|| Self::clang(arch).ok_or("no clang is on the PATH"));
        let mut reasons = Vec::new();
        for found in hiprtc.chain(clang) {
            let probed = found.map_err(str::to_owned).and_then(|compiler| match compiler.cached(PROBE) {
                Ok(_) => Ok(compiler),
                Err(log) => {
                    let first = log.lines().find(|line| line.contains("error")).unwrap_or(log.trim());
                    Err(format!(
                        "{} {} said `{}`",
                        compiler.family,
                        compiler.version,
                        first.trim_start_matches("error: ")
                    ))
                }
            });
            match probed {
                Ok(compiler) => return Ok(compiler),
                Err(reason) => reasons.push(reason),
            }
        }
        bail!(
            "nothing here compiles for {arch}: {}; install ROCm or set ROCM_PATH, or install a recent clang with its \
             lld (`apt install clang-22 lld-22`)",
            reasons.join(", and ")
        )
    }

    fn hiprtc(arch: &str, runtime: Option<&Path>) -> Option<Self> {
        let library = hiprtc::find(runtime)?;
        let name = library.file_name()?.to_string_lossy();
        let version = name.split_once(".so.").map_or("0", |(_, version)| version).to_owned();
        let files = [Some(library.clone()), hiprtc::comgr_beside(&library)];
        let fingerprints = files.iter().flatten().map(|file| toolchain::fingerprint(file)).join(" ");
        let rest = [arch, INPUT, OUTPUT, "--"].into_iter().chain(OPTIONS).map(OsString::from);
        let arguments = ["hiprtc".into(), library.into()].into_iter().chain(rest).collect();
        Some(Self { family: "hiprtc", version, tool: Tool::Hiprtc { arguments, fingerprints } })
    }

    /// The newest `clang` or `clang-NN`, and of equals the first on the PATH.
    fn clang(arch: &str) -> Option<Self> {
        let is_clang =
            |name: &str| name == "clang" || name.strip_prefix("clang-").is_some_and(|it| it.parse::<u32>().is_ok());
        let with_version = |program: PathBuf| {
            let output = Command::new(&program).arg("-dumpversion").output().ok()?;
            let text = String::from_utf8(output.stdout).ok()?;
            let numbers = text.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
            Some((numbers.collect_vec(), program)).filter(|(numbers, _)| !numbers.is_empty())
        };
        let path = std::env::var_os("PATH")?;
        let entries = std::env::split_paths(&path).flat_map(|folder| folder.read_dir()).flatten().flatten();
        let programs = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_clang));
        let (version, program) = programs
            .filter_map(|entry| with_version(std::path::absolute(entry.path()).ok()?))
            .min_by(|one, other| other.0.cmp(&one.0))?;
        let options = format!("{CLANG_OPTIONS} {} --offload-arch={arch}", OPTIONS.join(" "));
        let driver = Driver::new(vec![program.into()], &options.split_whitespace().collect_vec()).ok()?;
        Some(Self { family: "clang", version: version.iter().join("."), tool: Tool::Clang { driver, options } })
    }

    pub fn compile(&self, unit: &Unit) -> Result<Vec<u8>, Stop> {
        self.cached(unit.source).map_err(|log| cache::compile_failure(unit.label, &log))
    }

    /// The error is the compiler's log.
    fn cached(&self, source: &str) -> Result<Vec<u8>, String> {
        match &self.tool {
            Tool::Clang { driver, options } => driver.compile(source, &options.split_whitespace().collect_vec(), &[]),
            Tool::Hiprtc { arguments, fingerprints } => {
                // By this name it is the same program even if the file has been rebuilt since the run began.
                let program = format!("/proc/{}/exe", std::process::id());
                let compile = || cache::run_compiler(Command::new(program).args(arguments), (INPUT, source), OUTPUT);
                if HIPRTC_OPTION_VARIABLES.into_iter().any(|name| environment::variable(name).is_some()) {
                    return compile();
                }
                let arguments = arguments.join(" ".as_ref());
                toolchain::compiled_by_library(&[fingerprints, &*arguments.to_string_lossy()], source, compile)
            }
        }
    }
}
