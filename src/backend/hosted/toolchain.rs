//! What a compiled kernel depends on besides its source text: the compiler's own files, and the headers that it finds.

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::cache;

const INPUT: &str = "kernel.cu";

/// g++ or clang, which can list what they read by preprocessing.
pub struct Driver {
    /// The program and its own arguments, as in `ccache g++`.
    command: Vec<OsString>,
    /// What it prints for an empty file: its predefined macros, and any header that an option such as `-include` adds.
    pub predefined: String,
    identity: String,
    adds_headers: bool,
}

impl Driver {
    /// `options` select the language. What the driver prints with them, on either stream, is part of every cache key.
    pub fn new(command: Vec<OsString>, options: &[&str]) -> io::Result<Self> {
        let mut probe = Command::new(&command[0]);
        // Clang's `-v` prints the working folder.
        probe.args(&command[1..]).args(options).args(["-E", "-dD", "/dev/null"]).current_dir("/").env("LC_ALL", "C");
        let output = probe.output()?;
        let predefined = String::from_utf8_lossy(&output.stdout).into_owned();
        // Line markers, such as `# 1 "/usr/include/extra.h" 1`, name each file that it read.
        let mut files = predefined.lines().filter_map(|line| line.strip_prefix("# ")?.split('"').nth(1));
        let adds_headers = files.any(|file| !file.starts_with('<') && !file.ends_with('/') && file != "/dev/null");
        let programs = command.iter().filter_map(|word| locate(word)).map(|file| fingerprint(&file)).join(" ");
        let identity = format!("{programs} {:x}", xxh3_128(&[output.stdout, output.stderr].concat()));
        Ok(Self { command, predefined, identity, adds_headers })
    }

    /// The compiled `source`, from the cache if it can be. The error is the compiler's log.
    ///
    /// A source that includes nothing is its own key. Any other is preprocessed each time, so that the key holds the text
    /// of each header, wherever the compiler finds it today.
    pub fn compile(&self, source: &str, options: &[&str], libraries: &[&str]) -> Result<Vec<u8>, String> {
        let run = |last: &[&str]| {
            let mut command = Command::new(&self.command[0]);
            command.args(&self.command[1..]).args(options).args([INPUT, "-o", "output"]).args(last);
            cache::run_compiler(&mut command, (INPUT, source), "output")
        };
        let has_headers = self.adds_headers || reads_files(source);
        // With debug information, GCC would also print the temporary folder.
        let preprocess = || if has_headers { run(&["-E", "-g0"]) } else { Ok(Vec::new()) };
        let preprocessed = preprocess()?;
        let text = String::from_utf8_lossy(&preprocessed);
        if assembler_reads_files(source) || assembler_reads_files(&text) {
            return run(libraries);
        }
        let (arguments, headers) = (self.command[1..].join(" ".as_ref()), format!("{:x}", xxh3_128(&preprocessed)));
        let key = [&self.identity, &*arguments.to_string_lossy(), &options.join(" "), &headers, source];
        cache::compiled(&key, || {
            let binary = run(libraries)?;
            let unchanged = preprocess()? == preprocessed;
            unchanged.then_some(binary).ok_or_else(|| "error: a header changed during the compilation".to_owned())
        })
    }
}

/// [`cache::compiled`] for NVRTC and hipRTC. They cannot list the headers that they read, so a source that may read one
/// is compiled every time.
pub fn compiled_by_library(
    key: &[&str],
    source: &str,
    compile: impl FnOnce() -> Result<Vec<u8>, String>,
) -> Result<Vec<u8>, String> {
    if reads_files(source) || assembler_reads_files(source) {
        return compile();
    }
    cache::compiled(&[key, &[source]].concat(), compile)
}

/// Whether the preprocessor may open a file. A wrong yes only costs time.
fn reads_files(source: &str) -> bool {
    let joined = source.replace("\\\n", "");
    let is_directive = |before: &str| {
        let before = before.trim_end_matches([' ', '\t']);
        ["#", "%:", "*/", "__has_"].iter().any(|start| before.ends_with(start))
    };
    ["include", "import", "embed"]
        .iter()
        .flat_map(|word| joined.match_indices(*word))
        .any(|(at, _)| is_directive(&joined[..at]))
}

fn assembler_reads_files(source: &str) -> bool {
    source.contains(".incbin") || source.contains(".include")
}

/// The file that a word of a command names: a path, or a program on the PATH.
fn locate(word: &OsStr) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let own = Path::new(word).is_absolute().then(|| PathBuf::from(word));
    own.into_iter().chain(std::env::split_paths(&folders).map(|folder| folder.join(word))).find(|file| file.is_file())
}

/// Tells builds of a compiler apart that report the same version, and is equal on machines that share a cache.
///
/// A library can have 100 MB, so this reads only its two ends. The build id of an ELF file is in the first page.
pub fn fingerprint(path: &Path) -> String {
    const END_BYTES: u64 = 64 << 10;
    let read = || -> io::Result<String> {
        let (mut file, mut ends) = (File::open(path)?, Vec::new());
        let size = file.metadata()?.len();
        for start in [0, size.saturating_sub(END_BYTES)] {
            file.seek(SeekFrom::Start(start))?;
            (&file).take(END_BYTES).read_to_end(&mut ends)?;
        }
        Ok(format!("{size}:{:x}", xxh3_128(&ends)))
    };
    read().unwrap_or_default()
}

/// The file of the loaded library that holds `address`.
pub fn library_at(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, `dladdr` only compares the address, and the name that it gives lives
    // as long as the library is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_seen_and_the_built_in_kernels_have_none() {
        for source in [
            "#include <a.h>",
            "  #  include HEADER",
            "#/* why */include \"a.h\"",
            "#inc\\\nlude <a.h>",
            "%:include_next <a.h>",
            "#if __has_include(<a.h>)",
            "#embed \"a.bin\"",
        ] {
            assert!(reads_files(source), "{source}");
        }
        let sources = super::super::Sources::built_in();
        for file in super::super::sources::kernel_files() {
            let text = sources.expand(&file).unwrap();
            assert!(!reads_files(&text) && !assembler_reads_files(&text), "{file} would never be cached");
        }
    }

    #[test]
    fn a_library_compiles_a_source_with_an_include_every_time() {
        for binary in [b"old", b"new"] {
            assert_eq!(compiled_by_library(&["test"], "#include </a.h>", || Ok(binary.to_vec())).unwrap(), binary);
        }
    }
}
