#[global_allocator]
static ALLOCATOR: mpiweave::Allocator = mpiweave::Allocator;

fn main() -> std::process::ExitCode {
    mpiweave::run()
}
