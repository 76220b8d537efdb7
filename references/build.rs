//! Watches the embedded definitions and kernels. The embedding macro notices an edited file, but not an added or deleted one.

fn main() {
    println!("cargo:rerun-if-changed=definitions");
    println!("cargo:rerun-if-changed=kernels");
}
