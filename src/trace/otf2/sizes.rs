//! The size of one block of a collective, from the bytes that Score-P says a rank sent and received.
//!
//! Score-P counts a block for each member, the rank itself included. Under `MPI_IN_PLACE` and in `MPI_Exscan` it leaves
//! the rank's own out, and no record says that a call was in place. A size is known where only one reading fits.

use crate::mpi::{CollectiveOp, Form};

/// The rank's place in the communicator.
#[derive(Clone, Copy)]
pub struct CommunicatorPlace {
    pub rank: u64,
    pub members: u64,
    /// The size of the other side of an intercommunicator, where nothing is in place.
    pub remote: Option<u64>,
}

pub fn block(operation: CollectiveOp, form: Form, seat: CommunicatorPlace, sent: u64, received: u64) -> Option<u64> {
    use CollectiveOp::*;
    let CommunicatorPlace { rank, members, remote } = seat;
    // The block for which these numbers of blocks give the totals.
    let fit = |out: u64, back: Option<u64>| {
        let block = sent.checked_div(out).or_else(|| received.checked_div(back?)).unwrap_or(0);
        let is_received = back.is_none_or(|back| block.checked_mul(back) == Some(received));
        (block * out == sent && is_received).then_some(block)
    };
    let others = members.checked_sub(1)?;
    let scan = |own: u64| fit(others - rank + own, Some(rank + own));
    let (with_own, in_place) = match (operation, form, remote) {
        (Barrier, ..) => return Some(0),
        (Scatter | Alltoall | ReduceScatter, Form::V | Form::W, _) => return None,
        (Broadcast | Scatter, ..) if received > 0 => return Some(received),
        (Broadcast | Scatter, ..) => return fit(remote.unwrap_or(others), None),
        (Reduce | Gather, Form::Plain, None) if sent == 0 => return fit(0, Some(others)),
        // An in-place root of `MPI_Gatherv` tells nothing of its block, which goes nowhere.
        (Reduce | Gather, ..) => return Some(sent),
        (Exscan, ..) => return scan(0),
        (Scan, ..) => (scan(1), scan(0)),
        (ReduceScatter, _, Some(_)) => return fit(members, None),
        (_, _, Some(remote)) => return fit(remote, None),
        (Allgather | Alltoall | Allreduce | ReduceScatter, _, None) => (fit(members, None), fit(others, None)),
    };
    match (with_own, in_place) {
        (Some(one), Some(other)) if one != other => None,
        _ => with_own.or(in_place),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use CollectiveOp::*;

    fn of_four(operation: CollectiveOp, rank: u64, sent: u64, received: u64) -> Option<u64> {
        block(operation, Form::Plain, CommunicatorPlace { rank, members: 4, remote: None }, sent, received)
    }

    #[test]
    fn totals_that_fit_both_readings_give_no_size() {
        assert_eq!(of_four(Allreduce, 0, 32, 32), Some(8));
        assert_eq!(of_four(Allreduce, 0, 30, 30), Some(10));
        // Four blocks of 6 bytes, or in place three of 8.
        assert_eq!(of_four(Allreduce, 0, 24, 24), None);
        assert_eq!(of_four(Alltoall, 0, 0, 0), Some(0));
    }

    #[test]
    fn a_root_that_keeps_its_block_in_place_is_told_by_its_zero() {
        assert_eq!([of_four(Scatter, 0, 24, 0), of_four(Scatter, 0, 32, 8)], [Some(8); 2]);
        assert_eq!([of_four(Gather, 0, 0, 24), of_four(Gather, 0, 8, 32), of_four(Reduce, 1, 8, 0)], [Some(8); 3]);
    }

    #[test]
    fn a_scan_is_told_by_the_ranks_place() {
        for rank in 0..4 {
            let (later, earlier) = (40 * (3 - rank), 40 * rank);
            assert_eq!(of_four(Scan, rank, later + 40, earlier + 40), Some(40));
            assert_eq!([Scan, Exscan].map(|operation| of_four(operation, rank, later, earlier)), [Some(40); 2]);
        }
    }

    #[test]
    fn nothing_is_in_place_between_two_groups() {
        let seat = CommunicatorPlace { rank: 0, members: 2, remote: Some(3) };
        assert_eq!(block(Allreduce, Form::Plain, seat, 24, 24), Some(8));
        assert_eq!(block(Broadcast, Form::Plain, seat, 24, 0), Some(8));
    }
}
