//! Reads and writes the training state as if it were whole, whichever ranks hold it.

use std::ops::Range;

use willfit_graph::{Rank, Role, TensorId};
use willfit_job::Result;

use super::Runtime;
use crate::ranks::{Order, Piece};

impl Runtime {
    /// With the rows' padding.
    pub fn size_bytes(&self, piece: Piece) -> usize {
        piece.rows as usize * self.plan.program.tensor(self.state_tensor(piece)).row_bytes() as usize
    }

    pub async fn read_state(&mut self, piece: Piece, into: &mut Vec<u8>) -> Result<()> {
        if self.sharded(piece).is_some() {
            self.ranks.order(Order::Read(piece));
        }
        self.assemble(piece, into).await?;
        self.ranks.order_done();
        Ok(())
    }

    /// The leader's bytes are the ones written.
    pub async fn write_state(&mut self, piece: Piece, bytes: &mut [u8]) -> Result<()> {
        if self.ranks.rank().is_some() {
            self.ranks.order(Order::Write(piece));
            self.ranks.broadcast(0, bytes);
        }
        self.keep_own(piece, bytes).await?;
        self.ranks.order_done();
        Ok(())
    }

    /// Gives every rank the whole piece.
    pub async fn assemble(&mut self, piece: Piece, into: &mut Vec<u8>) -> Result<()> {
        into.resize(self.size_bytes(piece), 0);
        let tensor = self.state_tensor(piece);
        let Some(own) = self.sharded(piece) else {
            return Ok(self.read(tensor, piece.layer, piece.first_row, into).await?);
        };
        for owner in (0..own.count).map(|index| Rank { index, ..own }) {
            let Some((row, bytes)) = self.held_by(owner, piece) else { continue };
            if owner == own {
                self.read(tensor, piece.layer, row, &mut into[bytes.clone()]).await?;
            }
            self.ranks.broadcast(owner.index, &mut into[bytes]);
        }
        Ok(())
    }

    /// Writes as much of the whole piece as this rank holds.
    pub async fn keep_own(&mut self, piece: Piece, whole: &[u8]) -> Result<()> {
        let all = Some((piece.first_row, 0..whole.len()));
        if let Some((row, bytes)) = self.sharded(piece).map_or(all, |own| self.held_by(own, piece)) {
            self.write(self.state_tensor(piece), piece.layer, row, &whole[bytes]).await?;
        }
        Ok(())
    }

    fn state_tensor(&self, piece: Piece) -> TensorId {
        self.plan.program.ports.state[piece.state].0
    }

    /// This rank, if the piece is of something that ranks divide.
    fn sharded(&self, piece: Piece) -> Option<Rank> {
        let role = self.plan.program.tensor(self.state_tensor(piece)).role;
        self.ranks.rank().filter(|_| matches!(role, Role::Optimizer | Role::Ema))
    }

    /// The row of a rank's shard at which it starts to hold the piece, and which of the piece's bytes it holds.
    fn held_by(&self, rank: Rank, piece: Piece) -> Option<(u32, Range<usize>)> {
        let (tensor, whole_rows) = self.plan.program.ports.state[piece.state];
        let (owned, row_bytes) = (rank.owned(whole_rows), self.plan.program.tensor(tensor).row_bytes() as usize);
        let (start, end) = (owned.start.max(piece.first_row), owned.end.min(piece.first_row + piece.rows));
        let at = |row: u32| (row - piece.first_row) as usize * row_bytes;
        (start < end).then(|| (start - owned.start, at(start)..at(end)))
    }
}
