package conformance

import (
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// Cases returns the checks of a back end, the most basic first. Those named "door/" check the methods of Backend one by one.
func Cases() []Case {
	var (
		pair, three, five = []int{2}, []int{3}, []int{5}
		threeAndPair      = []int{3, 2}
		fiveAndPair       = []int{5, 2}
		// Powers of two and their neighbours take other paths in trees, and overflow other masks.
		many = []int{9, 4, 6, 7, 8, 16, 17, 33, 65}
	)
	firstRank := func(int) int { return 0 }
	lastRank := func(size int) int { return size - 1 }
	const (
		ownJob   = opensItself | callsFactory
		stranger = ownJob | needsAuthentication | needsSurvival | long
	)
	return []Case{
		{Name: "door/order", run: checkOrder, minSize: 2},
		{Name: "door/empty", run: checkEmpty, minSize: 2},
		{Name: "door/large", run: checkLarge, minSize: 2},
		{Name: "door/concurrency", run: checkConcurrency, minSize: 2},
		{Name: "door/buffers", run: checkBuffers, minSize: 2},
		{Name: "door/split", run: checkSplit},
		{Name: "door/cancel", run: checkCancel, minSize: 2},
		{Name: "door/abort", run: checkAbort, minSize: 2},
		{Name: "door/close", run: checkClose, minSize: 2},
		{Name: "door/kill", run: checkKill, minSize: 2, traits: kills},
		{Name: "door/contents", run: checkContents, minSize: 2, sizes: pair},
		{Name: "door/layout", run: checkLayout, minSize: 2, sizes: three},
		{Name: "door/progress", run: checkProgress, minSize: 2, sizes: three, traits: bulky},

		{Name: "collectives/allreduce", run: checkAllReduce, traits: bulky},
		{Name: "collectives/rankorder", run: checkRankOrder, minSize: 3, traits: opensItself | needsRankOrder | bulky},
		{Name: "collectives/samebits", run: checkSameBits, minSize: 2, traits: bulky},
		{Name: "collectives/broadcast", run: checkBroadcast},
		{Name: "collectives/allgather", run: checkParts(allGather), traits: bulky},
		{Name: "collectives/reducescatter", run: checkReduceScatter, traits: bulky},
		{Name: "collectives/alltoall", run: checkParts(allToAll), traits: bulky},
		{Name: "collectives/sendrecv", run: checkSendRecv, minSize: 2},
		{Name: "collectives/straggler", run: checkStraggler, minSize: 2, sizes: three, traits: bulky},

		// This comes early, before a leak has had the time to fill the machine.
		{Name: "scale/memory", run: checkMemory, minSize: 2, sizes: pair, traits: long | bulky},

		{Name: "numbers/floats", run: checkEdges(floatTypes), minSize: 2, sizes: threeAndPair, traits: bulky},
		{Name: "numbers/integers", run: checkEdges(integerTypes), minSize: 2, sizes: threeAndPair, traits: bulky},
		{Name: "numbers/halves", run: checkHalves, minSize: 2, sizes: fiveAndPair, traits: bulky},

		{Name: "stack/horovod", run: withAllAlike(checkHorovod)},
		{Name: "stack/kvstore", run: withAllAlike(checkKVStore)},

		{Name: "devices/mixed", run: checkResidences, sizes: []int{3, 2, 1}, traits: needsDevice | bulky},
		{Name: "devices/horovod", run: withRankOnHost(checkHorovod), minSize: 2, sizes: threeAndPair, traits: needsDevice},
		{Name: "devices/kvstore", run: withRankOnHost(checkKVStore), minSize: 2, sizes: threeAndPair, traits: needsDevice},

		{Name: "contexts/life", run: checkLife, minSize: 2, sizes: three, traits: opensItself},
		{Name: "contexts/cancel", run: checkCancelledCalls, minSize: 2, sizes: three, traits: needsSurvival | bulky},
		{Name: "contexts/cancelafter", run: checkCancelAfter, minSize: 2, sizes: pair},

		{Name: "start/firstlate", run: checkEarlyMessage(firstRank), minSize: 2, sizes: three, traits: ownJob},
		{Name: "start/lastlate", run: checkEarlyMessage(lastRank), minSize: 2, sizes: three, traits: ownJob},
		{Name: "start/firstgone", run: checkStart(firstRank), minSize: 2, sizes: three, traits: ownJob | needsSurvival},
		{Name: "start/lastgone", run: checkStart(lastRank), minSize: 2, sizes: three, traits: ownJob | needsSurvival},

		{Name: "failure/peeraborts", run: checkEndedByAbsent(aborting), minSize: 2, sizes: threeAndPair, traits: bulky},
		{Name: "failure/peercloses", run: checkEndedByAbsent(closing), minSize: 2, sizes: threeAndPair, traits: bulky},
		{Name: "failure/peerdies", run: checkKilledAbsent, minSize: 2, sizes: threeAndPair, traits: kills},
		{Name: "failure/ownabort", run: checkEndedByCaller(aborting), minSize: 2, sizes: []int{2, 3}, traits: bulky},
		{Name: "failure/ownclose", run: checkEndedByCaller(closing), minSize: 2, sizes: []int{2, 3}, traits: bulky},
		{Name: "failure/cause", run: checkCause, minSize: 2, sizes: three},
		{Name: "failure/outranks", run: checkAbortOutranks, minSize: 2, sizes: []int{3, 9}, traits: bulky},
		{Name: "failure/sending", run: checkOnlySending, minSize: 2, sizes: three},
		{Name: "failure/unreceived", run: checkUnreceived, minSize: 2, sizes: three},
		{Name: "failure/lastwords", run: checkLastWords, minSize: 2, sizes: pair},
		{Name: "failure/closeatonce", run: checkClosingAtOnce, minSize: 2, sizes: threeAndPair, traits: bulky},
		{Name: "failure/bystanders", run: checkBystanders, minSize: 3, sizes: three},
		{Name: "failure/twice", run: checkEndingTwice, sizes: []int{3, 1}},
		{Name: "failure/midway", run: checkMidway, minSize: 2, sizes: three, traits: needsSurvival | bulky},

		{Name: "splits/nested", run: checkNestedSplits, minSize: 2, sizes: five},
		{Name: "splits/together", run: checkSplitsTogether, minSize: 2, sizes: three},
		{Name: "splits/siblings", run: checkSiblings, minSize: 4, sizes: five},
		{Name: "splits/blocked", run: checkBlockedSplits, minSize: 2, sizes: pair, traits: bulky},
		{Name: "splits/leaving", run: checkLeavingSplit, minSize: 2, sizes: threeAndPair, traits: needsSurvival},
		{Name: "splits/abort", run: checkSplitsApart(aborting), minSize: 2, sizes: three},
		{Name: "splits/close", run: checkSplitsApart(closing), minSize: 2, sizes: three},

		{Name: "network/severed", run: checkSevered, minSize: 2, sizes: pair, traits: ownJob | needsSurvival | bulky},
		{Name: "network/fragments", run: checkFragments, minSize: 2, sizes: pair, traits: ownJob},

		{Name: "settings/all", run: checkSettings, minSize: 2, sizes: three, traits: ownJob},
		{Name: "settings/host", run: checkHost("127.0.0.2"), minSize: 2, sizes: pair, traits: ownJob | needsHost},
		{Name: "settings/ipv6", run: checkHost("::1"), minSize: 2, sizes: pair, traits: ownJob | needsHost},
		{Name: "settings/tls", run: checkEncryption, minSize: 2, sizes: three, traits: ownJob | needsEncryption},
		{Name: "settings/secrecy", run: checkSecrecy, minSize: 2, sizes: pair, traits: ownJob | needsAuthentication},
		{Name: "settings/wrongsecret", minSize: 2, sizes: pair, traits: stranger,
			run: checkStranger("a secret whose last letter differs", lastRank, func(n *backend.Network) { n.Secret = secret[:len(secret)-1] + "?" })},
		{Name: "settings/firstnosecret", minSize: 2, sizes: pair, traits: stranger,
			run: checkStranger("no secret", firstRank, func(n *backend.Network) { n.Secret = "" })},
		{Name: "settings/lastnosecret", minSize: 2, sizes: pair, traits: stranger,
			run: checkStranger("no secret", lastRank, func(n *backend.Network) { n.Secret = "" })},
		{Name: "settings/wrongid", minSize: 2, sizes: pair, traits: stranger,
			run: checkStranger("the ID of another job", lastRank, func(n *backend.Network) { n.ID = "job 8" })},
		{Name: "settings/peertimeout", run: checkSilence, minSize: 2, sizes: pair, traits: ownJob | needsTimeOut | needsSurvival | long | bulky},

		{Name: "sizes/messages", run: checkMessageSizes, minSize: 2, sizes: pair, traits: bulky},
		{Name: "sizes/collectives", run: checkCollectiveSizes, minSize: 2, sizes: three, traits: bulky},
		{Name: "sizes/longmessages", run: checkLongMessages, minSize: 2, sizes: pair, traits: long | bulky},
		{Name: "sizes/longcollectives", run: checkLongCollectives, minSize: 2, sizes: pair, traits: long | bulky},

		{Name: "scale/ranks", run: checkManyRanks, minSize: 2, sizes: many, traits: bulky},
		{Name: "scale/batches", run: checkBatches, minSize: 2, sizes: pair, traits: bulky},
		{Name: "scale/queues", run: checkQueues, minSize: 2, sizes: pair, traits: bulky},
		{Name: "scale/splits", run: checkManySplits, minSize: 2, sizes: pair},
		{Name: "scale/traffic", run: checkTraffic, minSize: 2, sizes: three, traits: bulky},
		{Name: "scale/calls", run: checkManyCalls, minSize: 2, sizes: pair, traits: long | bulky},
		{Name: "scale/volume", run: checkVolume, minSize: 2, sizes: pair, traits: long | bulky},

		{Name: "contexts/expiry", run: checkExpiry, minSize: 2, sizes: pair, traits: opensItself | long},
		{Name: "contexts/slow", run: checkSlow(peerTimeout, 3500*time.Millisecond), minSize: 2, sizes: pair, traits: ownJob | needsTimeOut | long | bulky},
		{Name: "contexts/veryslow", run: checkSlow(0, 11*time.Second), minSize: 2, sizes: pair, traits: opensItself | long | bulky},
		{Name: "sizes/huge", run: checkHugeMessage, minSize: 2, sizes: pair, traits: long | bulky},
	}
}
