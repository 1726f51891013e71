fn main() -> std::process::ExitCode {
    mpiweave::run()
}
