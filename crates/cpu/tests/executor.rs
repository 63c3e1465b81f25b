//! What the CPU executor promises beyond each op's numbers, which the workspace's op tests check.

use pollster::block_on;
use willfit_cpu::CpuExecutor;
use willfit_ops::{DType, DeviceError, Executor, Heads, Matrix, Op, PARTIALS, Region, Scalars, Token, Transpose};

const fn region(buffer: u32, offset_bytes: u64, size_bytes: u64) -> Region {
    Region { buffer, offset_bytes, size_bytes }
}

fn matrix(binding: Region, rows: u32, cols: u32, dtype: DType) -> Matrix {
    Matrix { binding, offset_bytes: 0, stride_bytes: dtype.row_bytes(cols), rows, cols, dtype, first_token: 0 }
}

#[test]
fn a_refused_allocation_is_an_error() {
    for size_bytes in [1 << 60, u64::MAX] {
        let Err(DeviceError::OutOfMemory { requested_bytes, allocated_bytes }) = CpuExecutor::new(&[256, size_bytes])
        else {
            panic!("{size_bytes} bytes were not refused");
        };
        assert_eq!((requested_bytes, allocated_bytes), (size_bytes, 256));
    }
}

#[test]
fn buffers_start_on_a_cache_line() {
    let executor = CpuExecutor::new(&[4, 100, 256, 1 << 20]).unwrap();
    for buffer in 0..4 {
        assert_eq!(executor.bytes(region(buffer, 0, 4)).as_ptr().addr() % 64, 0);
    }
}

#[test]
fn a_request_sees_the_bytes_of_its_moment() {
    let (mut executor, word) = (CpuExecutor::new(&[256]).unwrap(), region(0, 8, 4));
    for value in 0..10 {
        block_on(executor.write(word, &[value; 4])).unwrap();
        block_on(executor.request(word)).unwrap();
    }
    let mut received = Vec::new();
    while block_on(executor.receive(|bytes| received.push(bytes[0]))).is_ok() {}
    assert_eq!(received, Vec::from_iter(0..10));
}

#[test]
fn overlapping_operands_are_an_error() {
    let [x, y] = [0, 256].map(|offset_bytes| matrix(region(0, offset_bytes, 512), 1, 128, DType::F32));
    let mut executor = CpuExecutor::new(&[1024]).unwrap();
    let error = block_on(executor.run(&Op::Copy { x, y, accumulate: false }, &Scalars::default())).unwrap_err();
    assert!(error.to_string().contains("overlaps"), "{error}");
}

/// Runs ops whose sums span several tasks, and returns all of memory.
fn memory_after_ops() -> Vec<u8> {
    const N: u32 = 290;
    let whole = region(0, 0, 8 << 20);
    let mut executor = CpuExecutor::new(&[whole.size_bytes]).unwrap().with_bf16_products();
    let mut end_bytes = 0;
    let mut new = |rows: u32, cols: u32, dtype: DType| {
        let binding = whole.slice(end_bytes, u64::from(rows) * dtype.row_bytes(cols));
        let mut values = (end_bytes..).map(|i| (i as f32).sin());
        for row in executor.bytes_mut(binding).chunks_mut(dtype.row_bytes(cols) as usize) {
            dtype.encode_row(&Vec::from_iter(values.by_ref().take(cols as usize)), row);
        }
        end_bytes += binding.size_bytes.next_multiple_of(256);
        matrix(binding, rows, cols, dtype)
    };
    let (tokens, weight) = (new(N, 4, DType::U32), new(130, 600, DType::Bf16));
    let [q, o, d_o, dq, k, v, dk, dv, lse, stats, x, y, dx] =
        [72, 72, 72, 72, 24, 24, 24, 24, 3, 6, 600, 130, 600].map(|cols| new(N, cols, DType::F32));
    let (d_weight, partials) = (new(130, 600, DType::F32), new(1, PARTIALS, DType::F32));
    let [narrow_x, narrow_y] = [600, 130].map(|cols| new(N, cols, DType::Half));
    let causal = Vec::from_iter((0..N).map(|i| Token { end_key: i + 1, ..Token::default() }));
    block_on(executor.write(tokens.binding, bytemuck::cast_slice(&causal))).unwrap();

    let heads = Heads { heads: 3, kv_heads: 1, head_dim: 24, scale: 0.2, softcap: None, window: None };
    let product = |a, b, c, transpose| Op::Matmul { a, b, c, peak: None, transpose, scale: 0.3, accumulate: true };
    for op in [
        product(x, weight, y, Transpose::Nt),
        product(y, weight, dx, Transpose::Nn),
        product(y, x, d_weight, Transpose::Tn),
        Op::Copy { x: dx, y: narrow_x, accumulate: false },
        product(narrow_x, weight, y, Transpose::Nt),
        product(narrow_y, weight, dx, Transpose::Nn),
        product(narrow_y, narrow_x, d_weight, Transpose::Tn),
        Op::Attention { tokens, q, k, v, o, lse, heads },
        Op::AttentionStats { o, d_o, lse, stats },
        Op::AttentionBackward { tokens, q, k, v, d_o, stats, dq, dk, dv, heads },
        Op::SumSquares { x: dx, partials },
    ] {
        let before = executor.bytes(whole).to_vec();
        block_on(executor.run(&op, &Scalars::default())).unwrap();
        assert!(executor.bytes(whole) != before, "{} did nothing", op.name());
    }
    executor.bytes(whole).to_vec()
}

#[test]
fn the_thread_count_changes_no_bit() {
    let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(memory_after_ops);
    let alone = on(1);
    for threads in [2, 3, 16] {
        assert!(on(threads) == alone, "{threads} threads gave other bits than one");
    }
}
