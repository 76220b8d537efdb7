//! Finds `libtransformer_engine.so`, and what it needs in order to load and to compile its kernels.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use elf::ElfBytes;
use elf::endian::AnyEndian;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::stubs::open_with_stubs;
use crate::arch::Vendor;
use crate::backend::environment::{PYTHON_VARIABLE, matching, package_folders, python, variable};
use crate::backend::hip;

pub const LIBRARY_VARIABLE: &str = "TE_CHECK_TE_LIB";
const FILE_NAME: &str = "libtransformer_engine.so";
/// Where a wheel, a source install and an editable one put the library, from the folder that holds the package.
const PLACES: [&str; 3] = ["transformer_engine/wheel_lib", "transformer_engine", ""];
const HEADERS_VARIABLE: &str = "NVTE_CUDA_INCLUDE_DIR";

pub struct Installation {
    pub path: PathBuf,
    pub vendor: Vendor,
    pub exports: BTreeSet<String>,
    needs: Vec<String>,
    /// Those of the Python environment. Asking takes a process, so it waits until they are needed.
    packages: LazyCell<Vec<PathBuf>>,
}

pub struct Loaded {
    pub handle: ManuallyDrop<Library>,
    pub stubbed: Vec<String>,
}

fn library_under(folder: &Path) -> Option<PathBuf> {
    let inside = PLACES.into_iter().chain(["wheel_lib"]);
    inside.map(|place| folder.join(place).join(FILE_NAME)).find(|path| path.is_file())
}

/// The libraries that a shared library needs, and the symbols that it defines.
fn dynamic_section(path: &Path) -> Result<(Vec<String>, BTreeSet<String>)> {
    // SAFETY: a library that changes while it is in use breaks the loader's mapping of it just as much.
    let bytes = unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) }?;
    let tables = ElfBytes::<AnyEndian>::minimal_parse(&bytes).and_then(|file| file.find_common_data()).ok();
    let tables = tables.and_then(|tables| Some((tables.dynamic?, tables.dynsyms?, tables.dynsyms_strs?)));
    let (dynamic, symbols, names) = tables.context("it is not a shared library")?;
    let name = |at: usize| names.get(at).ok().map(str::to_owned);
    let needed = dynamic.iter().filter(|entry| entry.d_tag == elf::abi::DT_NEEDED);
    let defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
    Ok((
        needed.filter_map(|entry| name(entry.d_val() as usize)).collect(),
        defined.filter_map(|symbol| name(symbol.st_name as usize)).collect(),
    ))
}

/// Lazily, since a release may import functions of a newer cuBLAS that most of its ops never call.
pub(super) fn open(path: &Path) -> Result<Library> {
    // SAFETY: running this library's code is what the user asked for, and it happens in a worker.
    let opened = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
    opened.map_err(|error| anyhow!("{}", std::error::Error::source(&error).unwrap_or(&error)))
}

impl Installation {
    /// `named` is the library or its folder. It comes before the environment, and that before Python's package.
    pub fn find(named: Option<&Path>) -> Result<Self> {
        let path = match named.map(Path::to_owned).or_else(|| variable(LIBRARY_VARIABLE).map(PathBuf::from)) {
            Some(folder) if folder.is_dir() => {
                library_under(&folder).with_context(|| format!("there is no {FILE_NAME} in {}", folder.display()))?
            }
            Some(file) => file,
            None => {
                let advice = format!("give --te-lib, or name another Python in {PYTHON_VARIABLE}");
                let python = python().display().to_string();
                let folders = package_folders()
                    .map_err(|why| anyhow!("cannot ask {python} where Transformer Engine is: {why}; {advice}"))?;
                folders.iter().find_map(|folder| library_under(folder)).with_context(|| {
                    format!("Transformer Engine is not installed for {python}; install it, {advice}")
                })?
            }
        };
        let unreadable = || format!("cannot read {}", path.display());
        let (needs, exports) = dynamic_section(&path).with_context(unreadable)?;
        ensure!(exports.contains("nvte_create_tensor"), "{} is not a Transformer Engine library", path.display());
        Ok(Self {
            path: path.canonicalize().with_context(unreadable)?,
            vendor: if needs.iter().any(|name| name.starts_with("libamdhip64")) { Vendor::Amd } else { Vendor::Nvidia },
            exports,
            needs,
            packages: LazyCell::new(|| package_folders().unwrap_or_default()),
        })
    }

    /// The folders that may hold the library's package.
    pub fn homes(&self) -> impl Iterator<Item = &Path> {
        self.path.ancestors().skip(1).take(PLACES.len())
    }

    /// A copy under another name, such as `old.so`, need not be a build of the source tree that it lies in.
    pub fn has_own_name(&self) -> bool {
        self.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FILE_NAME))
    }

    /// Each holds `lib` or `lib64`, and perhaps `include`: pip's wheels first, and then the toolkits.
    fn prefixes(&self) -> impl Iterator<Item = PathBuf> {
        let sites = self.homes().chain(std::iter::once_with(|| &*self.packages).flatten().map(PathBuf::as_path));
        let wheels = sites.flat_map(|site| ["nvidia/*", "_rocm_sdk*"].map(|name| matching(site, name))).flatten();
        let cuda = ["CUDNN_HOME", "CUDNN_PATH", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
        wheels.chain(cuda.chain(["/usr/local/cuda".into()]).map(PathBuf::from)).chain(hip::installations())
    }

    fn search(&self, name: &str) -> Option<PathBuf> {
        let folders = self.prefixes().flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]);
        let beside = self.homes().take(1).flat_map(|own| [own.to_owned(), own.join("lib")]);
        beside.chain(folders).map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    /// Loads a library by name for good, from wherever it is, so that the loader finds it for those that need it.
    fn preload(&self, name: &str, tried: &mut BTreeSet<String>) -> bool {
        if open(Path::new(name)).map(Library::into_raw).is_ok() {
            return true;
        }
        let Some(path) = self.search(name).filter(|_| tried.insert(name.to_owned())) else { return false };
        let mut needs = dynamic_section(&path).unwrap_or_default().0;
        // NVRTC opens its builtins by name.
        let builtins = name.strip_prefix("libnvrtc.").map(|rest| format!("libnvrtc-builtins.{rest}*"));
        let builtins = builtins.zip(path.parent()).into_iter().flat_map(|(name, folder)| matching(folder, &name));
        needs.extend(builtins.map(|path| path.display().to_string()));
        needs.iter().for_each(|need| _ = self.preload(need, tried));
        open(&path).map(Library::into_raw).is_ok()
    }

    /// Tells the library where the headers for its NVRTC kernels are, if it would not find any itself.
    ///
    /// # Safety
    /// This may set an environment variable, so no other thread may be using the environment.
    pub unsafe fn point_at_headers(&self) {
        let has_headers = |prefix: &PathBuf| prefix.join("include/cuda_runtime.h").is_file();
        let own = ["CUDA_HOME", "CUDA_DIR"].map(variable).into_iter().flatten().chain(["/usr/local/cuda".into()]);
        let settled = variable(HEADERS_VARIABLE).is_some() || own.map(PathBuf::from).any(|prefix| has_headers(&prefix));
        if let Some(prefix) = (!settled).then(|| self.prefixes().find(has_headers)).flatten() {
            // SAFETY: the caller vouches for the other threads.
            unsafe { std::env::set_var(HEADERS_VARIABLE, prefix.join("include")) };
        }
    }

    pub fn load(&self) -> Result<Loaded> {
        let tried = &mut BTreeSet::new();
        // A CUDA build calls NVRTC without naming it. That of its own CUDA comes first.
        if let Some(major) = self.needs.iter().find_map(|name| name.strip_prefix("libcudart.so.")) {
            _ = [major, "13", "12"].iter().any(|major| self.preload(&format!("libnvrtc.so.{major}"), tried));
        }
        // The first attempt lets a build from source use the libraries that it was linked against.
        let opened = open(&self.path).map(|handle| (handle, Vec::new())).or_else(|_| {
            let missing: Vec<_> = self.needs.iter().filter(|name| !self.preload(name, tried)).cloned().collect();
            open_with_stubs(&self.path).map_err(|error| match &missing[..] {
                [] => anyhow!("cannot load {error:#}"),
                _ => anyhow!(
                    "{} needs {}, which cannot be loaded from the loader's path, pip's wheels or a toolkit",
                    self.path.display(),
                    missing.join(", ")
                ),
            })
        });
        opened.map(|(handle, stubbed)| Loaded { handle: ManuallyDrop::new(handle), stubbed })
    }
}
