use pollster::block_on;
use willfit_ops::{DType, Transpose};

use super::*;
use crate::Trial;

const REGION: Region = Region { buffer: 0, offset_bytes: 0, size_bytes: 1024 };

fn open(size_bytes: u64) -> GpuExecutor {
    let adapter = block_on(crate::adapters()).into_iter().next().expect("wgpu found no adapter");
    let staging = Staging { download_slots: 2, ..Trial::STAGING };
    block_on(GpuExecutor::new(&adapter, &[size_bytes], staging)).unwrap()
}

fn square(side: u32) -> Matrix {
    let stride_bytes = DType::F32.row_bytes(side);
    Matrix { binding: REGION, offset_bytes: 0, stride_bytes, rows: side, cols: side, dtype: DType::F32, first_token: 0 }
}

async fn read(gpu: &mut GpuExecutor) -> Result<u8, DeviceError> {
    let mut first = 0;
    gpu.request(REGION.slice(0, 4)).await?;
    gpu.receive(|bytes| first = bytes[0]).await.map(|()| first)
}

#[test]
fn a_lost_device_is_an_error_in_every_call_that_follows() {
    let mut gpu = open(1024);
    block_on(async {
        gpu.write(REGION, &[1; 16]).await.unwrap();
        gpu.device.raw.destroy();
        assert!(matches!(gpu.finish().await, Err(DeviceError::Lost(_))));
        assert!(matches!(
            gpu.run(&Op::Fill { y: square(4), value: 0.0 }, &Scalars::default()).await,
            Err(DeviceError::Lost(_))
        ));
        assert!(matches!(gpu.request(REGION.slice(0, 16)).await, Err(DeviceError::Lost(_))));
    });
}

/// Each fault leaves out one of the command buffers that Metal would get, and reports no error.
#[test]
fn nothing_is_read_once_the_driver_has_dropped_work() {
    fn new_encoder(gpu: &GpuExecutor) -> wgpu::CommandEncoder {
        gpu.device.raw.create_command_encoder(&Default::default())
    }
    let whole_submission = |gpu: &mut GpuExecutor| {
        block_on(gpu.write(REGION, &[2; 16])).unwrap();
        drop(block_on(gpu.encode_batch()).unwrap());
        gpu.submit(new_encoder(gpu), 0);
    };
    let only_the_copies = |gpu: &mut GpuExecutor| {
        let mut encoder = new_encoder(gpu);
        gpu.tally.end_pass(encoder.begin_compute_pass(&Default::default()));
        gpu.submit(encoder, 0);
    };
    for fault in [whole_submission, only_the_copies] {
        let mut gpu = open(1024);
        block_on(gpu.write(REGION, &[1; 16])).unwrap();
        assert_eq!(block_on(read(&mut gpu)).unwrap(), 1);
        fault(&mut gpu);
        // Sound work afterwards must not hide it.
        block_on(gpu.write(REGION, &[3; 16])).unwrap();
        for _ in 0..2 {
            let error = block_on(read(&mut gpu)).unwrap_err();
            assert!(matches!(&error, DeviceError::Lost(why) if why.contains("left out")), "{error}");
        }
    }
}

#[test]
fn the_size_of_submissions_changes_no_bit() {
    let [a, b, c] = [square(200); 3];
    let trial =
        Trial::new(&Op::Matmul { a, b, c, peak: None, transpose: Transpose::Nt, scale: 1.0, accumulate: true }, 200);
    let results = [1 << 40, 1 << 20].map(|flops_per_submission| {
        let mut gpu = open(trial.size_bytes());
        gpu.pace.flops_per_submission = flops_per_submission;
        (block_on(trial.results(&mut gpu)).unwrap(), gpu.submissions)
    });
    assert!(results[0].0 == results[1].0);
    assert!(results[1].1 > results[0].1 + 4, "the product was not cut");
}
