//! Gradients and new weights on their way between ranks. One bucket travels while the device makes the next.

use std::ops::Range;

use willfit_graph::{Rank, Slot};
use willfit_ops::{Executor, Region};

use super::memory::{Landing, Memory, add};
use super::{Backend, Result};
use crate::ranks::{Exchange, Pattern, Ranks};

pub(super) struct Buckets {
    ranks: Ranks,
    rank: Rank,
    /// Allocated once, as planned. The link has them while the bucket travels.
    buffers: Option<[Vec<u32>; 2]>,
    contents: Vec<Parcel>,
}

/// One tensor in a bucket.
#[derive(Clone, Copy)]
pub(super) struct Parcel {
    /// On the device.
    pub whole: Region,
    /// On the host.
    pub shard: Region,
    pub slot: Slot,
}

impl Parcel {
    /// The bytes of the whole tensor that a rank owns.
    fn owned(self, rank: u32) -> Range<u64> {
        let start = |rank: u32| self.whole.size_bytes.min(u64::from(rank) * self.shard.size_bytes);
        start(rank)..start(rank + 1)
    }

    /// Where a rank's block holds that many bytes of it.
    fn in_block(self, rank: u32, size_bytes: u64) -> Range<usize> {
        let start = u64::from(rank) * self.slot.block_bytes + self.slot.offset_bytes;
        start as usize..(start + size_bytes) as usize
    }

    fn fills_bucket(self) -> bool {
        self.slot.offset_bytes + self.shard.size_bytes == self.slot.block_bytes
    }
}

impl Buckets {
    pub fn new(ranks: Ranks, size_bytes: u64) -> Option<Self> {
        let buffers = Some([(); 2].map(|()| vec![0; size_bytes as usize / 4]));
        Some(Self { rank: ranks.rank()?, ranks, buffers, contents: Vec::new() })
    }

    /// Deals bytes of a whole gradient, from `at` on, into their owners' blocks.
    pub fn deal(&mut self, parcel: Parcel, mut at: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (owner, within) = ((at / parcel.shard.size_bytes) as u32, at % parcel.shard.size_bytes);
            let room = &mut self.sent()[parcel.in_block(owner, parcel.shard.size_bytes)][within as usize..];
            let (own, rest) = bytes.split_at(room.len().min(bytes.len()));
            room[..own.len()].copy_from_slice(own);
            (at, bytes) = (at + own.len() as u64, rest);
        }
    }

    fn sent(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.buffers.as_mut().expect("a bucket is filled before it leaves")[0])
    }

    fn send(&mut self, pattern: Pattern) {
        let [sent, received] = self.buffers.take().expect("one bucket travels at a time");
        self.ranks.link().start(Exchange { pattern, sent, received });
    }
}

impl Memory {
    pub(super) async fn scatter(&mut self, parcel: Parcel) -> Result {
        self.admit(parcel, self.count()).await?;
        self.download(parcel.whole, |at, _| Landing::Bucket(parcel, at)).await?;
        if parcel.fills_bucket() {
            self.collect(0).await?;
            self.buckets().send(Pattern::AllToAll);
        }
        Ok(())
    }

    pub(super) async fn gather(&mut self, parcel: Parcel) -> Result {
        self.collect(0).await?;
        self.admit(parcel, 1).await?;
        let buckets = self.buckets.as_mut().expect("only ranks have buckets");
        buckets.sent()[parcel.in_block(0, parcel.shard.size_bytes)].copy_from_slice(self.host.bytes(parcel.shard));
        if parcel.fills_bucket() {
            buckets.send(Pattern::AllGather);
        }
        Ok(())
    }

    /// Replaces a few floats on the host with their sum over the ranks, the same to the bit on each.
    pub(super) async fn sum(&mut self, region: Region) -> Result {
        self.collect(0).await?;
        let own = bytemuck::pod_collect_to_vec(self.host.bytes(region));
        let (all, total) = (self.buckets().ranks.all_gather(own), self.host.bytes_mut(region));
        total.fill(0);
        bytemuck::cast_slice(&all).chunks(total.len()).for_each(|term| add(term, total));
        Ok(())
    }

    /// Waits for the bucket that is travelling, if one is, and puts its contents where they belong.
    pub(super) async fn finish_exchange(&mut self) -> Result {
        let Some(buckets) = self.buckets.as_mut().filter(|buckets| buckets.buffers.is_none()) else { return Ok(()) };
        if let Backend::Gpu(gpu) = &mut self.device {
            gpu.executor.flush().await?;
        }
        let Exchange { pattern, sent, received } = buckets.ranks.link().finish();
        let blocks: &[u8] = bytemuck::cast_slice(&received);
        for parcel in buckets.contents.drain(..) {
            for other in 0..buckets.rank.count {
                let sums = matches!(pattern, Pattern::AllToAll);
                let Range { start, end } = parcel.owned(if sums { buckets.rank.index } else { other });
                let bytes = &blocks[parcel.in_block(other, end - start)];
                if sums {
                    add(bytes, self.host.bytes_mut(parcel.shard));
                } else if start < end {
                    self.device.write(parcel.whole.slice(start, end - start), bytes).await?;
                }
            }
        }
        buckets.buffers = Some([sent, received]);
        Ok(())
    }

    /// Adds a parcel to the bucket. The first one starts it, with this many blocks to send.
    async fn admit(&mut self, parcel: Parcel, sent_blocks: u32) -> Result {
        if parcel.slot.offset_bytes == 0 {
            self.finish_exchange().await?;
            let blocks = [sent_blocks, self.count()];
            for (buffer, blocks) in self.buckets().buffers.iter_mut().flatten().zip(blocks) {
                buffer.resize(blocks as usize * parcel.slot.block_bytes as usize / 4, 0);
            }
        }
        self.buckets().contents.push(parcel);
        Ok(())
    }

    fn count(&self) -> u32 {
        self.buckets.as_ref().map_or(1, |buckets| buckets.rank.count)
    }

    fn buckets(&mut self) -> &mut Buckets {
        self.buckets.as_mut().expect("only ranks have buckets")
    }
}
