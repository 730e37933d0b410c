//! `cuGetProcAddress`. The expected answers are those of NVIDIA's driver; `ci/real-driver` compares all.

use crate::program::Program;
use crate::ran::{Ran, exec};

#[test]
fn old_future_and_suffixed_names_get_the_real_drivers_answers() {
    let queries = [
        ("cuMemAlloc 2000 0 cuMemAlloc", "0 0 same"),
        ("cuMemAlloc 12000 0 cuMemAlloc_v2", "0 0 same"),
        ("cuMemAlloc 12000 0 cuMemAlloc", "0 0 other"),
        ("cuMemAlloc_v2 12000 0 nothing", "0 1 same"),
        ("cuMemAllocAsync 11000 0 nothing", "0 2 same"),
        ("cuMemAllocAsync 12000 2 cuMemAllocAsync_ptsz", "0 0 same"),
        ("cuGraphicsGLRegisterBuffer 12000 0 cuGraphicsGLRegisterBuffer", "0 0 same"),
        ("cuMemAlloc 99000 0 nothing", "1 -1 same"),
    ];
    let program = Program::linked("lookup");
    let mut command = exec(&["--no-check", "--", &program.path]);
    command.args(queries.iter().flat_map(|(query, _)| query.split(' ')));
    let ran = Ran::of(command);
    assert_eq!(Vec::from_iter(ran.out.lines()), queries.map(|(_, answer)| answer), "{ran:?}");
}
