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
