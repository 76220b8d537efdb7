//! The embedding macro notices an edited file, but not an added or deleted one.

fn main() {
    println!("cargo:rerun-if-changed=adapters");
    println!("cargo:rerun-if-changed=kernels");
    println!("cargo:rerun-if-changed=suites");
}
