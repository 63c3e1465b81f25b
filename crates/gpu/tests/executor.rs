//! The executor's transfers, batching and memory. The ops' numbers are tested in the workspace's `tests/ops`.

use pollster::block_on;
use willfit_gpu::{Adapter, GpuExecutor, Stats, adapters, self_check};
use willfit_ops::{DType, DeviceError, Executor, Matrix, Op, Region, Scalars, Staging, Transpose};

const MIB: u64 = 1 << 20;
const SMALL: Staging = Staging { slot_bytes: 1024, upload_slots: 2, download_slots: 2 };
const LARGE: Staging = Staging { slot_bytes: MIB, upload_slots: 3, download_slots: 2 };

fn adapter() -> Adapter {
    block_on(adapters()).into_iter().next().expect("wgpu found no adapter; `cargo xtask test` sets up a software one")
}

fn open(buffers: &[u64], staging: Staging) -> GpuExecutor {
    block_on(GpuExecutor::with_webgpu_limits(&adapter(), buffers, staging)).unwrap()
}

fn region(buffer: u32, offset_bytes: u64, size_bytes: u64) -> Region {
    Region { buffer, offset_bytes, size_bytes }
}

fn matrix(buffer: u32, rows: u32, cols: u32) -> Matrix {
    let stride_bytes = DType::F32.row_bytes(cols);
    let binding = region(buffer, 0, u64::from(rows) * stride_bytes);
    Matrix { binding, offset_bytes: 0, stride_bytes, rows, cols, dtype: DType::F32, first_token: 0 }
}

fn run(gpu: &mut GpuExecutor, op: Op<Matrix>) {
    block_on(gpu.run(&op, &Scalars::default())).unwrap();
}

fn write(gpu: &mut GpuExecutor, to: Region, values: &[f32]) {
    block_on(gpu.write(to, bytemuck::cast_slice(values))).unwrap();
}

fn receive(gpu: &mut GpuExecutor) -> Vec<f32> {
    let mut values = Vec::new();
    block_on(gpu.receive(|bytes| values = bytemuck::pod_collect_to_vec(bytes))).unwrap();
    values
}

fn read(gpu: &mut GpuExecutor, from: Region) -> Vec<f32> {
    block_on(gpu.request(from)).unwrap();
    receive(gpu)
}

#[test]
fn the_adapter_passes_its_self_check() {
    block_on(self_check(&adapter())).unwrap();
}

#[test]
fn the_adapter_tells_its_memory() {
    let info = adapter().info();
    let total_bytes = info.total_bytes.unwrap();
    assert!(total_bytes >= 128 * MIB && info.free_bytes.is_none_or(|free| free <= total_bytes), "{info:?}");
}

#[test]
fn a_write_of_many_slots_comes_back_through_overlapping_reads() {
    let values: Vec<f32> = (0..10_001).map(|i| i as f32).collect();
    let all = region(1, 12, 4 * values.len() as u64);
    let mut gpu = open(&[260, 64 << 10], SMALL);
    write(&mut gpu, region(0, 256, 4), &[-1.0]);
    write(&mut gpu, all, &values);

    let mut back = Vec::new();
    for offset in (0..all.size_bytes).step_by(1024) {
        block_on(gpu.request(all.slice(offset, 1024.min(all.size_bytes - offset)))).unwrap();
        if offset > 0 {
            back.extend(receive(&mut gpu));
        }
    }
    back.extend(receive(&mut gpu));
    assert_eq!(back, values);
    assert_eq!(read(&mut gpu, region(0, 256, 4)), [-1.0]);
}

#[test]
fn writes_ops_and_reads_keep_their_order_as_the_rings_wrap() {
    let (x, y) = (matrix(0, 1, 1), matrix(1, 1, 1));
    let mut gpu = open(&[256, 256], SMALL);
    run(&mut gpu, Op::Fill { y, value: 0.0 });
    for i in 1..=3000 {
        write(&mut gpu, x.binding, &[i as f32]);
        run(&mut gpu, Op::Copy { x, y, accumulate: true });
        if i == 1000 {
            block_on(gpu.request(y.binding.slice(0, 4))).unwrap();
        }
    }
    assert_eq!(receive(&mut gpu), [1000.0 * 1001.0 / 2.0]);
    assert_eq!(read(&mut gpu, y.binding.slice(0, 4)), [3000.0 * 3001.0 / 2.0]);
    assert!((20..40).contains(&gpu.stats().submissions), "small writes should share slots: {:?}", gpu.stats());
}

#[test]
fn each_of_thousands_of_dispatches_gets_its_own_parameters() {
    let column = matrix(0, 5000, 4);
    let mut gpu = open(&[column.binding.size_bytes], LARGE);
    for i in 0..5000 {
        run(&mut gpu, Op::Fill { y: Matrix { offset_bytes: 16 * i, rows: 1, ..column }, value: i as f32 });
    }
    let expected: Vec<f32> = (0..4 * 5000).map(|i| (i / 4) as f32).collect();
    assert_eq!(read(&mut gpu, column.binding), expected);
    let stats = gpu.stats();
    assert_eq!((stats.submissions, stats.pipelines_created, stats.bind_groups_created), (10, 1, 1));
}

#[test]
fn more_workgroups_than_one_dimension_holds_each_run_once() {
    let (a, b, c) = (matrix(0, 1, 1), matrix(1, 1, 16 * 65_537), matrix(2, 1, 16 * 65_537));
    let mut gpu = open(&[a, b, c].map(|matrix| matrix.binding.size_bytes), LARGE);
    for (y, value) in [(a, 2.0), (b, 3.0), (c, 1.0)] {
        run(&mut gpu, Op::Fill { y, value });
    }
    run(&mut gpu, Op::Matmul { a, b, c, peak: None, transpose: Transpose::Nn, scale: 1.0, accumulate: true });
    for offset in (0..c.stride_bytes).step_by(MIB as usize) {
        let values = read(&mut gpu, c.binding.slice(offset, MIB.min(c.stride_bytes - offset)));
        assert!(values.iter().all(|&value| value == 7.0), "at {offset}");
    }
}

#[test]
fn a_repeated_step_creates_nothing() {
    let [a, b, c] = [0, 1, 2].map(|buffer| matrix(buffer, 64, 64));
    let mut gpu = open(&[16 << 10; 3], SMALL);
    let buffers_created = gpu.stats().buffers_created;
    let mut step = |rows| {
        write(&mut gpu, a.binding, &[1.0; 64 * 64]);
        run(&mut gpu, Op::Fill { y: b, value: 2.0 });
        let (a, c) = (Matrix { rows, ..a }, Matrix { rows, ..c });
        run(&mut gpu, Op::Matmul { a, b, c, peak: None, transpose: Transpose::Nt, scale: 1.0, accumulate: false });
        assert_eq!(read(&mut gpu, c.binding.slice(0, 4)), [128.0]);
        Stats { submissions: 0, ..gpu.stats() }
    };
    let first = step(64);
    assert_eq!(step(50), first);
    assert_eq!(first.buffers_created, buffers_created);
}

#[test]
fn the_allocator_reserves_what_was_planned() {
    let adapter = adapter();
    let mixed = vec![1024, 200 * MIB, 70_000, 3 * MIB, 4 * MIB, 4 * MIB + 256, 33 * MIB, 1024, 130 * MIB];
    // The second would waste half of every block if each buffer stood alone.
    for buffers in [mixed, vec![2 * MIB + 256; 40], vec![1024]] {
        let mut gpu = block_on(GpuExecutor::new(&adapter, &buffers, LARGE)).unwrap();
        for (buffer, &size_bytes) in (0..).zip(&buffers) {
            let start = region(buffer, 0, size_bytes.min(8 * MIB));
            write(&mut gpu, start, &vec![buffer as f32; start.size_bytes as usize / 4]);
        }
        for buffer in 0..buffers.len() as u32 {
            assert_eq!(read(&mut gpu, region(buffer, 0, 4)), [buffer as f32]);
        }
        let planned = buffers.iter().sum::<u64>() + LARGE.size_bytes();
        let allowed = planned..=planned + planned / 100 + 16 * MIB;
        match gpu.stats().peak_reserved_bytes {
            Some(reserved) => assert!(allowed.contains(&reserved), "{reserved} is not in {allowed:?}"),
            None => assert_eq!(adapter.info().backend, "metal", "only Metal has no allocator to ask"),
        }
    }
}

#[test]
fn asking_for_more_memory_than_there_is_gives_an_error() {
    let adapter = adapter();
    let count = 2 * adapter.info().total_bytes.unwrap() / (256 * MIB);
    let result = block_on(GpuExecutor::new(&adapter, &vec![256 * MIB; count as usize], SMALL));
    let Some(DeviceError::OutOfMemory { requested_bytes, allocated_bytes }) = result.err() else {
        panic!("twice the device's memory was not refused as too much");
    };
    assert_eq!((requested_bytes, allocated_bytes % (256 * MIB)), (256 * MIB, 0));
}

#[test]
fn a_refused_command_is_an_error() {
    let too_long_to_bind = matrix(0, 1, 33 << 20);
    let mut gpu = open(&[too_long_to_bind.binding.size_bytes], SMALL);
    let result = block_on(async {
        gpu.run(&Op::Fill { y: too_long_to_bind, value: 0.0 }, &Scalars::default()).await?;
        gpu.finish().await
    });
    assert!(matches!(result, Err(DeviceError::Failed(_))), "{result:?}");
}

#[test]
fn a_long_product_is_cut_up_and_each_tile_runs_once() {
    // More than the longest dispatch of any kind of device.
    let side = if adapter().info().kind == willfit_gpu::AdapterKind::Software { 1300 } else { 4800 };
    let [a, b, c] = [0, 1, 2].map(|buffer| matrix(buffer, side, side));
    let mut gpu = open(&[a.binding.size_bytes; 3], LARGE);
    for y in [a, b, c] {
        run(&mut gpu, Op::Fill { y, value: 1.0 });
    }
    block_on(gpu.finish()).unwrap();
    let before = gpu.stats().submissions;
    run(&mut gpu, Op::Matmul { a, b, c, peak: None, transpose: Transpose::Nt, scale: 1.0, accumulate: true });
    block_on(gpu.finish()).unwrap();
    assert!(gpu.stats().submissions >= before + 2);
    for offset in (0..c.binding.size_bytes).step_by(MIB as usize) {
        let values = read(&mut gpu, c.binding.slice(offset, MIB.min(c.binding.size_bytes - offset)));
        assert!(values.iter().all(|&value| value == side as f32 + 1.0), "at {offset}");
    }
}
