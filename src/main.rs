//! The `leakgate` command.

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

fn main() -> std::process::ExitCode {
    leakgate::__private::command()
}
