//! The `redeal` command as the tests run it: the same code, built with the `faults` feature.

fn main() -> std::process::ExitCode {
    redeal::main()
}
