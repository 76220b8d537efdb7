//! Compiles the C++ frame that catches a library's exceptions, and watches the embedded folders.

fn main() {
    // The embedding macro notices an edited file, but not an added or deleted one.
    for folder in ["adapters", "faults", "kernels", "suites"] {
        println!("cargo:rerun-if-changed={folder}");
    }
    let guard = "src/backend/te/guard.cpp";
    println!("cargo:rerun-if-changed={guard}");
    cc::Build::new().cpp(true).std("c++17").file(guard).compile("guard");
}
