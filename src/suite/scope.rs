//! The `scope` of a test, which selectors and the command line can name too.

use te_check_references::named_enum;

named_enum! {
    /// Whether a test takes one GPU or several.
    pub enum Scope as "scope" {
        SingleGpu = "sgpu",
        MultiGpu = "mgpu",
    }
}
