//! Watches the embedded definitions. The embedding macro notices an edited file, but not an added or deleted one.

fn main() {
    println!("cargo:rerun-if-changed=definitions");
}
