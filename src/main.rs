//! The `trift` binary: the library's `main`, with no jobs in Rust.

fn main() -> std::process::ExitCode {
    trift::main([])
}
