//! Compiles a kernel for the CPU with the host's C++ compiler.

use std::ffi::OsString;
use std::io;

use anyhow::{Result, bail};

use crate::backend::Stop;
use crate::backend::device::Unit;
use crate::backend::hosted::cache;
use crate::backend::hosted::toolchain::Driver;
use crate::backend::trials::Order;

/// No headers and no start-up files, so that .bss holds shared memory and nothing else. Contraction is
/// off so that results are the same on every host. The sanitizers' calls go to `emu_checks.h`.
const OPTIONS: &str = "-x c++ -std=c++17 -O1 -g1 -pipe -w -nostdinc -nostdlib -shared -fPIC -fvisibility=hidden \
                       -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-stack-protector -fno-strict-aliasing \
                       -ffp-contract=off -fno-math-errno -fno-sanitize-recover=all -fdiagnostics-color=never \
                       -Wl,-z,defs -DTE_TARGET_EMU";
/// Plain `bounds` lets GCC overlook an array that ends a struct.
const GCC_OPTIONS: &str = "-fsanitize=alignment,bounds-strict -fno-gnu-unique";
const CLANG_OPTIONS: &str = "-fsanitize=alignment,array-bounds -fno-sanitize-link-runtime";
const TRACE_OPTIONS: &str = "-fsanitize=thread -DTE_TRACE";

pub struct Compiler {
    driver: Driver,
    /// `gcc` or `clang`.
    pub family: &'static str,
    pub version: String,
}

impl Compiler {
    /// `CXX`, or the first of the usual names that works.
    pub fn find() -> Result<Self> {
        if let Some(chosen) = std::env::var("CXX").ok().filter(|chosen| !chosen.trim().is_empty()) {
            return Self::ask(&chosen)
                .map_err(|error| anyhow::anyhow!("CXX is `{chosen}`, which does not run: {error}"));
        }
        match ["c++", "g++", "clang++"].into_iter().find_map(|name| Self::ask(name).ok()) {
            Some(compiler) => Ok(compiler),
            None => bail!("no C++ compiler was found; install g++ or clang++ (`apt install g++`), or set CXX"),
        }
    }

    fn ask(command: &str) -> io::Result<Self> {
        let command = command.split_whitespace().map(OsString::from).collect();
        // `-v` shows the real compiler and its options, also behind a wrapper.
        let driver = Driver::new(command, &["-x", "c++", "-nostdinc", "-v"])?;
        let macros = &driver.predefined;
        let value = |name: &str| macros.lines().find_map(|line| line.strip_prefix(&format!("#define {name} ")));
        let version = |names: [&str; 3]| Some(names.map(value).into_iter().collect::<Option<Vec<_>>>()?.join("."));
        let clang =
            version(["__clang_major__", "__clang_minor__", "__clang_patchlevel__"]).map(|version| ("clang", version));
        let gcc = version(["__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"]).map(|version| ("gcc", version));
        let (family, version) = clang.or(gcc).ok_or_else(|| io::Error::other("it is neither g++ nor clang++"))?;
        Ok(Self { driver, family, version })
    }

    /// The bytes of a shared library of ordinary C++. The error is the compiler's log.
    pub fn plain_library(&self, source: &str) -> Result<Vec<u8>, String> {
        self.driver.compile(source, &["-x", "c++", "-shared", "-fPIC"], &[])
    }

    /// The bytes of a kernel's shared library.
    pub fn compile(&self, unit: &Unit) -> Result<Vec<u8>, Stop> {
        let own = if self.family == "gcc" { GCC_OPTIONS } else { CLANG_OPTIONS };
        let options = [OPTIONS, own, if unit.order == Order::Traced { TRACE_OPTIONS } else { "" }].join(" ");
        let options: Vec<_> = options.split_whitespace().collect();
        let compiled = self.driver.compile(unit.source, &options, &["-lm", "-lc", "-lgcc"]);
        compiled.map_err(|log| cache::compile_failure(unit.label, &log))
    }
}
