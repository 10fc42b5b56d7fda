// This file keeps the recorded outcomes that the daemon sends ahead of their calls, so that a replay needs no round
// trip for each.

package chidori

import (
	"crypto/sha256"
	"encoding/hex"

	pb "chidori.invalid/chidori/chidoriv1"
)

const digestBytes = 20

// A prefetchBatch is a queue of recorded outcomes (Stretch in the protocol). A call can take only the first. Any other
// call empties the queue, and is left for the daemon to match.
type prefetchBatch struct {
	entries        []*pb.Recorded
	lastSentNumber uint64
	unreported     uint32 // how many entries have been taken since the daemon was last told
}

// fill replaces the queue, unless the daemon made this batch before it had seen the latest call.
func (b *prefetchBatch) fill(batch *pb.Stretch) {
	if batch.AfterNumber >= b.lastSentNumber {
		b.entries = batch.Entries
	}
}

// take removes and returns the first entry if it is this call's, and else returns nil.
func (b *prefetchBatch) take(call *pb.Call) *pb.Recorded {
	if len(b.entries) == 0 {
		return nil
	}
	entry, digest := b.entries[0], sha256.Sum256(call.Args)
	if entry.Function != call.Function || entry.Key != call.Key || entry.Digest != hex.EncodeToString(digest[:digestBytes]) {
		return nil
	}
	b.entries = b.entries[1:]
	b.unreported++
	return entry
}

// invalidate empties the queue, since the call with this number is being sent to the daemon.
func (b *prefetchBatch) invalidate(sentNumber uint64) {
	b.entries, b.lastSentNumber = nil, sentNumber
}

// reportTaken returns the message that says how many entries were taken, or nil if none is due.
func (b *prefetchBatch) reportTaken() *pb.AgentMessage {
	if b.unreported == 0 {
		return nil
	}
	taken := &pb.Taken{Count: b.unreported}
	b.unreported = 0
	return &pb.AgentMessage{Body: &pb.AgentMessage_Taken{Taken: taken}}
}
