fn main() -> std::process::ExitCode {
    redeal::main()
}
