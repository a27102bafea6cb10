fn main() -> std::process::ExitCode {
    volinit::main()
}
