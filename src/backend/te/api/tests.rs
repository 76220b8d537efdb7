use super::*;

fn read(header: &str, vendor: Vendor) -> Api {
    let mut api = Api::default();
    api.declare(&preprocessor::tokens(header, vendor));
    api
}

fn signature(api: &Api, name: &str) -> String {
    let Function { returns, parameters } = api.function(name).unwrap();
    format!("{returns} ({})", parameters.iter().map(|(name, of)| format!("{of} {name}")).join(", "))
}

#[test]
fn functions_are_read_however_they_are_written() {
    let header = "\u{feff}#ifndef GUARD\r\n#define GUARD\r\n#ifdef __cplusplus\r\nextern \"C\" {\r\n#endif\r
        /* void nvte_commented(int a); */ // void nvte_also(int a);\r
        [[deprecated(\"use // another; now\")]] const char *nvte_a(const NVTETensor** lists, unsigned int n,\r
            float const* alpha, NVTETensor all[], cudaStream_t stream = f(1, 2));\r
        int nvte_b(void);\r
        void nvte_c(size_t, NVTETensor*);\r
        inline void helper() { nvte_called(1); }\r
        }\r
        namespace inner { void nvte_hidden(int a); class Wrapper { void f() { nvte_a(0); } }; }\r
        void nvte_mangled(int a);\r\n#endif";
    let api = read(header, Vendor::Nvidia);
    assert_eq!(api.functions.keys().collect_vec(), ["nvte_a", "nvte_b", "nvte_c", "nvte_mangled"]);
    assert_eq!(
        signature(&api, "nvte_a"),
        "char* (NVTETensor** lists, unsigned int n, float* alpha, NVTETensor* all, cudaStream_t stream)"
    );
    assert_eq!(signature(&api, "nvte_b"), "int ()");
    assert_eq!(signature(&api, "nvte_c"), "void (size_t parameter 1, NVTETensor* parameter 2)");
}

#[test]
fn conditionals_follow_the_vendor() {
    let header = "#define LEVEL 3
        #if !defined(__HIP_PLATFORM_AMD__) && (LEVEL >= 2 || UNKNOWN)
        enum Path { First = -1, Second, Third = (1 << 4) | 0x1u, Fourth, Same = Second };
        #elif USE_ROCM
        typedef enum { Second = 7, Odd = sizeof(int), After } Path;
        #else
        #error
        #endif
        void nvte_f(int a,
        #ifdef USE_ROCM
            bool b,
        #endif
            float c);";
    let (nvidia, amd) = (read(header, Vendor::Nvidia), read(header, Vendor::Amd));
    let values = |api: &Api| api.enums["Path"].iter().map(|(name, value)| format!("{name}={value}")).join(" ");
    assert_eq!(values(&nvidia), "First=-1 Fourth=18 Same=0 Second=0 Third=17");
    assert_eq!(values(&amd), "Second=7");
    assert_eq!(signature(&nvidia, "nvte_f"), "void (int a, float c)");
    assert_eq!(signature(&amd, "nvte_f"), "void (int a, bool b, float c)");
}

#[test]
fn an_overloaded_function_is_refused_and_a_converted_copy_is_not() {
    let header = "void nvte_f(cudaStream_t s); void nvte_f(hipStream_t s); void nvte_g(int a); void nvte_g(float a);";
    let api = read(header, Vendor::Amd);
    assert!(api.function("nvte_f").is_ok() && api.function("nvte_g").is_err());
}

#[test]
fn no_prefix_of_a_header_panics() {
    let header = "#if (A\n#else\n#endif\n#endif\nenum { = , A = ( }; struct S { int a[; } void nvte_f(int a = , *);";
    for end in 0..=header.len() {
        assert!(read(&header[..end], Vendor::Nvidia).functions.len() <= 1);
    }
}

/// `ci/check_te_headers.py` sets the variable, to a folder with the headers of each release in a subfolder such as `2.8`.
#[test]
fn the_recorded_releases_agree_with_their_headers() {
    let folder = std::env::var_os("TE_CHECK_RELEASE_HEADERS");
    for minor in RECORDED_MINORS {
        let recorded = Api::recorded(minor, Vendor::Nvidia);
        assert!(recorded.functions.len() > 60 && recorded.enumerator("kNVTEBFloat16").is_ok());
        let Some(folder) = &folder else { continue };
        let real = Api::from_headers(&Path::new(folder).join(format!("2.{minor}")), Vendor::Nvidia).unwrap();
        for name in recorded.functions.keys() {
            assert_eq!(recorded.function(name).ok(), real.function(name).ok(), "{name} in 2.{minor}");
        }
        for name in recorded.enums.values().flat_map(BTreeMap::keys) {
            assert_eq!(recorded.enumerator(name).ok(), real.enumerator(name).ok(), "{name} in 2.{minor}");
        }
    }
}

/// Source that compiles only if the headers in `folder` declare what `api` says, as far as te-check uses them.
fn assertions(api: &Api, folder: &Path) -> String {
    let mut lines = vec![
        "#include <cstdint>\n#include <type_traits>\nusing cudaStream_t = struct CUstream_st*;
        using cudaEvent_t = struct CUevent_st*;
        template <class T> struct Bare { using type = std::remove_cv_t<T>; };
        template <class T> struct Bare<T*> { using type = typename Bare<std::remove_cv_t<T>>::type*; };
        template <class R, class... A> struct Bare<R(A...)> {
          using type = typename Bare<R>::type(typename Bare<A>::type...);
        };"
        .to_owned(),
    ];
    let used = Api::recorded(*RECORDED_MINORS.end(), Vendor::Nvidia);
    for path in matching(folder, "*.h") {
        let own = read(&std::fs::read_to_string(&path).unwrap(), Vendor::Nvidia);
        if own.functions.keys().any(|name| used.has(name)) {
            lines.push(format!("#include {path:?}"));
        }
    }
    for name in used.functions.keys().filter(|name| api.has(name)) {
        let Function { returns, parameters } = api.function(name).unwrap();
        let types = parameters.iter().map(|(_, of)| of).join(", ");
        lines.push(format!(
            "static_assert(std::is_same_v<Bare<decltype({name})>::type, Bare<{returns}({types})>::type>);"
        ));
    }
    let values = used.enums.keys().filter_map(|name| api.enums.get(name)).flatten();
    lines.extend(values.map(|(name, value)| format!("static_assert({name} == {value});")));
    lines.join("\n")
}

/// `ci/check_te_headers.py` sets the variable here too. Without it, the stand-in's header is checked.
#[test]
fn a_compiler_reads_the_headers_as_te_check_does() {
    let stand_in = tempfile::tempdir().unwrap();
    std::fs::write(stand_in.path().join(MAIN_HEADER), include_str!("../../../../tests/stand_ins/te/declarations.h"))
        .unwrap();
    let real = std::env::var_os("TE_CHECK_RELEASE_HEADERS");
    for folder in real.map_or(vec![stand_in.path().to_owned()], |all| matching(Path::new(&all), "*").collect()) {
        // The real headers include each other through their folder's name, and include CUDA's.
        let work = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(&folder, work.path().join("transformer_engine")).unwrap();
        for name in ["cuda_runtime_api.h", "cuda_runtime.h", "cuda.h", "cuda_bf16.h", "cuda_fp16.h", "cuda_fp8.h"] {
            std::fs::write(work.path().join(name), "").unwrap();
        }
        let complaints = |api: &Api| {
            std::fs::write(work.path().join("check.cpp"), assertions(api, &folder)).unwrap();
            let mut compiler = std::process::Command::new("c++");
            compiler.args(["-std=c++17", "-fsyntax-only", "-w", "-I.", "check.cpp"]).current_dir(work.path());
            String::from_utf8_lossy(&compiler.output().unwrap().stderr).into_owned()
        };
        let mut api = Api::from_headers(&folder, Vendor::Nvidia).unwrap();
        assert_eq!(complaints(&api), "", "{}", folder.display());
        api.functions.get_mut("nvte_transpose").unwrap()[0].parameters.pop();
        assert!(complaints(&api).contains("static assertion failed"));
    }
}
