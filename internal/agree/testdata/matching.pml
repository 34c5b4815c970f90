/*
This is a model, for the spin model checker, of the machine by which ranks match their calls. Read the package's comment
first. model_test.go runs the model. To run it by hand, in an empty directory, and to print the steps that lead to an error:

	spin -DVARIANT=offerMissed -a matching.pml && gcc -DSAFETY -o pan pan.c && ./pan -n
	spin -DVARIANT=offerMissed -t -s -r matching.pml

Uses have no numbers on the wire, so everything rests on each source giving exactly one part to each use. The model gives
them numbers all the same, as ghosts: values that only the properties read.

Each rank is a process, at the end of this file. It may at any time begin a call, join or close, and its calls have their
turns in any order. A step is one event with all that follows from it. Fields and inlines have the names that they have in
the Go code, but nothing ties the two together, so a change to the protocol has to be made in both.

The model expects three things of the shell around a machine. A rank that has closed leaves once its calls and its join
are decided. A rank leaves when a join fails. A rank whose neighbour has left reads what that one sent, and leaves too.

It leaves out signatures, faults in place of data, logging, pairs, transfers and the table of names. Each batch is one
decision, and a call ends as soon as it has its outcome. No rank crashes or stops answering, and no Close gives up.
*/

/*
The bounds. Three ranks form a star, or with CHAIN a root, an inner rank and a leaf. NO_WARNINGS and NO_TIMEOUTS each turn
off one of the Limits.
*/
#ifndef RANKS
#define RANKS 2
#endif
#ifndef NAMES
#define NAMES 1 /* beside that of the join */
#endif
#ifndef CALLS
#define CALLS 2 /* the most calls that a rank makes of each name, in the whole run */
#endif
#ifndef JOINS
#define JOINS 1 /* the most times that a rank joins */
#endif
#if RANKS > 3 || NAMES > 2 || CALLS > 3 || JOINS > 3 || (JOINS + 1) * CALLS > 8
#error "the model's fields and events do not cover these bounds"
#endif

/* Each variant lacks one safeguard, and spin must then find an error. */
mtype:variant = {
	demandNewest,  /* A demand is about the newest use of a name, and not the one being pursued. */
	ignoreIndex,   /* answerDemand takes every demand to be about the first use that has not been passed up. */
	joinedAnswers, /* answerDemand acts even if the whole subtree has joined. */
	noProbe,       /* pursueMissing does not probe a closing source. */
	offerMissed,   /* begin does not take a missed call. */
	stayBlocked,   /* putIn does not unblock the next call. */
	joinEarly,     /* catchUp announces a join before the rank's calls are offered. */
	closeEarly,    /* catchUp announces a closing before they are. */
	joinFirst,     /* advanceAll does not leave the join for last. */
	joinOvertakes, /* A join does not have the lowest priority. */
	keepMissed,    /* endJoin does not forget the missed calls. */
	stayJoined,    /* endJoin does not forget who has joined. */
	dropCalls,     /* abandon forgets the calls that have not been offered. */
	leaveJoined,   /* A rank that has closed does not wait for its join. */
	ignoreLoss     /* A rank stays when its neighbour has left. */
};
#ifndef VARIANT
#define VARIANT 0
#endif

/* Each property is a variable, so that spin names the one that fails. A deadlock shows as an invalid end state. */
hidden byte sameOrder; /* All ranks see the root's decisions in its order, and none leaves without seeing a success. */
hidden byte inStep;    /* The k-th call of a name since the last join meets only k-th calls, and takes their outcome. */
hidden byte wasCalled; /* Some rank has made a call of every use that is opened. */
hidden byte complete;  /* A use succeeds only if each rank gave data, or had joined without making that call. */
hidden byte fairBlame; /* A use fails for a closed rank only if that rank never made the call. */
hidden byte endsOnce;  /* Each call ends exactly once. */
hidden byte inTurn;    /* No demand is about a use beyond the first that the rank has not passed up. */
hidden byte drained;   /* A join leaves no use behind it, and nothing waits but for a call or for its turn. */
hidden byte inBounds;  /* No link is full, so the model's capacities hide no behaviour. */
#define check(property, condition) property = (condition); assert(property)

/* Milestones show that a pass is not vacuous. A verifier compiled with -DPRINTF prints each when it first reaches it. */
hidden byte success;     /* A use succeeds with data from all ranks. */
hidden byte stall;       /* A use fails because it timed out. */
hidden byte lateCall;    /* A rank begins a call whose use has already failed. */
hidden byte staleDemand; /* A demand crosses the part that it asks for. */
hidden byte stoodIn;     /* A use succeeds with a rank stood in for. */
hidden byte allJoined;   /* A join succeeds. */
hidden byte joinFailed;  /* A join fails, because a rank has closed. */
hidden byte closure;     /* Another use fails for that reason. */
hidden byte allLeft;     /* Every rank has left. */
#define STRING(text) #text
#define reach(milestone, condition) \
	if :: !milestone && (condition) -> milestone = true; printf(STRING(reached milestone\n)) :: else fi

/* The tree. A set has a bit for each member, and a source is known by the rank at its top. */
#define BIT(i) (1 << (i))
#define EVERYONE (BIT(RANKS) - 1)
#ifdef CHAIN
#define PARENT (_pid - 1)
#define CHILDREN (BIT(_pid + 1) & EVERYONE)
#define SUBTREE(r) (EVERYONE & ~(BIT(r) - 1))
#define INNER_RANKS BIT(1)
#else
#define PARENT 0
#define CHILDREN (_pid == 0 -> EVERYONE - 1 : 0)
#define SUBTREE(r) BIT(r)
#define INNER_RANKS 0
#endif
#define SELF BIT(_pid)
#define ALL_SOURCES (SELF | CHILDREN)

/* The join's name comes after all the others. */
#define JOIN NAMES
#define ALL_NAMES (BIT(NAMES + 1) - 1)

/* A part is a set of bits, so that parts merge by union. The two sets of ranks are ghosts. */
#define DATA(ranks) (ranks)
#define IDLE(ranks) ((ranks) << 3)
#define ABSENT 64
#define CLOSED 128
#define DOOMED(part) (((part) & (ABSENT | CLOSED)) != 0)

/*
A message has a kind, a name, a value and a ghost. The value is a part, or the index of a demand. The ghost is the number
of the use: after j joins, the k-th use of a name has the number j * CALLS + k, counting from 0.
*/
mtype = { partUp, closingNotice, decision, probeDemand, reportDemand, expireDemand };
#define USES (NAMES * CALLS + JOINS)
#define CAPACITY (4 * USES) /* A link may hold three demands and a decision for each use. */
chan links[2 * (RANKS - 1)] = [CAPACITY] of { mtype, byte, byte, byte };
#define UP(child) links[2 * (child) - 2]
#define DOWN(child) links[2 * (child) - 1]
#define FROM(r) links[((r) < _pid -> 2 * _pid - 1 : 2 * (r) - 2)]
#define IS_NEIGHBOUR(r) ((CHILDREN & BIT(r)) || (_pid != 0 && (r) == PARENT))
#define HAS_MAIL(r) (IS_NEIGHBOUR(r) && len(FROM(r)) > 0)
#define HAS_LOST(r) (IS_NEIGHBOUR(r) && machines[r].left && len(FROM(r)) == 0)

/* This ghost holds, for each rank, the root's decisions that the rank has yet to see. */
chan unseen[RANKS] = [USES + 1] of { byte, byte, byte };

/* These say which call of this rank a use holds. */
#define NO_CALL 0
#define COUNTED_CALL 1
#define MISSED_CALL 2

typedef Use {
	byte part;
	unsigned call : 2;
	unsigned arrived : 3;
	unsigned probed : 3;
	bit expired;
	bit warned
}

typedef NameState {
	Use uses[CALLS + 1];    /* The oldest is first, and the last is always empty. */
	unsigned useCount : 2;
	unsigned passed : 2;
	unsigned overdue : 2;   /* how many of the uses that are not passed have timed out */
	unsigned unoffered : 2; /* how many calls wait for their turn, or for that of an earlier one */
	unsigned hadTurn : 3;   /* the set of those that have had their turn, by their place in line */
	unsigned made : 2;      /* how many of its CALLS the rank has made */
	unsigned nextCall : 4;  /* a ghost: the number of the next call */
	unsigned firstUse : 4;  /* a ghost: the number of uses[0] */
	byte missed;            /* the numbers of the missed calls, which are ghosts but for their count */
	byte unfinished         /* a ghost: the numbers of the calls that have begun and not ended */
}

/* The stages of a join or a closing. */
#define NOT_ASKED 0
#define WAITS_FOR_CALLS 1
#define ANNOUNCED 2

typedef Machine {
	NameState names[NAMES + 1];
	unsigned joined : 3;
	unsigned closing : 3;
	unsigned undecided : 3;
	unsigned unoffered : 3;
	unsigned joinStage : 2;
	unsigned closeStage : 2;
	unsigned joins : 2; /* how many have succeeded */
	bit joining;        /* The shell has called join, and waits for the decision. */
	bit left
}

Machine machines[RANKS];
#define m machines[_pid]
#define here m.names[name]
#define pursued here.uses[here.passed]
#define PURSUED_NUMBER (here.firstUse + here.passed)
#define IS_READY(n) (machines[0].names[n].passed > 0)
#define ALL_LEFT (machines[0].left && machines[1].left && machines[RANKS - 1].left)

/*
These variables live within one step, and so are no part of the state. Spin does not restore them when it backtracks, so
no step makes a choice after it has set one.
*/
hidden byte kind, name, value, number, sender; /* the message at hand */
hidden byte toAdvance, unblocked;              /* sets of names, for catchUp */
hidden byte mustLeave;

/* These are the inlines' local variables. Spin 6.5 garbles a long argument of an inline, so some only hold one. */
hidden byte i, k, found, unprobed, lacking, demanded, rootName, rootPart, rootNumber;

/* Parts and demands, as in machine.go and stall.go. */

inline sendUp(upKind, upValue, upNumber) {
	if
	:: _pid != 0 && !machines[PARENT].left ->
		check(inBounds, len(UP(_pid)) < CAPACITY);
		UP(_pid) ! upKind, (upKind == partUp -> name : 0), upValue, upNumber
	:: else
	fi
}

inline sendDown(sources, downKind, downValue, downNumber) {
	for (k : 1 .. RANKS - 1) {
		if
		:: (CHILDREN & (sources) & BIT(k)) && !machines[k].left ->
			check(inBounds, len(DOWN(k)) < CAPACITY);
			DOWN(k) ! downKind, name, downValue, downNumber
		:: else
		fi
	}
}

inline openUse(index) {
	if
	:: index == here.useCount ->
		found = false;
		for (k : 0 .. RANKS - 1) {
			found = found || machines[k].left || machines[k].names[name].nextCall > here.firstUse + index
		}
		check(wasCalled, found && index < CALLS);
		here.useCount++
	:: else
	fi
}

#define add(use, from, added) use.part = use.part | (added); use.arrived = use.arrived | BIT(from)

inline addPart(source, newPart, partNumber, ownCall) {
	i = 0;
	do
	:: here.uses[i].arrived & BIT(source) -> i++
	:: else -> break
	od;
	check(inStep, partNumber == here.firstUse + i);
	openUse(i);
	add(here.uses[i], source, newPart);
	here.uses[i].call = here.uses[i].call | ownCall;
	if
	:: name == JOIN && !DOOMED(newPart) ->
		m.joined = m.joined | BIT(source);
		toAdvance = ALL_NAMES
	:: else -> toAdvance = BIT(name)
	fi
}

inline noteClosing(source) {
	if
	:: m.closing == 0 -> sendUp(closingNotice, 0, 0)
	:: else
	fi;
	m.closing = m.closing | BIT(source);
	toAdvance = ALL_NAMES
}

inline standIn() {
	for (k : 0 .. RANKS - 1) {
		if
		:: m.joined & ~pursued.arrived & BIT(k) -> add(pursued, k, IDLE((k == _pid -> SELF : SUBTREE(k))))
		:: else
		fi
	}
}

inline demand(demandKind, wanted) {
	lacking = (wanted) & ~pursued.arrived;
	demanded = (VARIANT == demandNewest -> here.useCount - 1 : here.passed);
	sendDown(lacking, demandKind, demanded, 0)
}

inline expire() {
	pursued.expired = true;
	if
	:: !(pursued.arrived & SELF) ->
		add(pursued, _pid, ABSENT);
		putIn()
	:: else
	fi;
	demand(expireDemand, EVERYONE)
}

inline pursueMissing() {
	if
	:: m.closing & ~pursued.arrived & SELF ->
		check(fairBlame, here.nextCall <= PURSUED_NUMBER);
		add(pursued, _pid, CLOSED)
	:: else
	fi;
	if
	:: pursued.expired
	:: !pursued.expired && (DOOMED(pursued.part) || here.overdue > 0) -> expire()
	:: else ->
		unprobed = (VARIANT == noProbe -> 0 : m.closing & ~pursued.probed);
		demand(probeDemand, unprobed);
		pursued.probed = m.closing
	fi
}

/* warn matters here because its demand opens the use on an inner rank, where it can then time out. */
inline warn() {
	pursued.warned = true;
	demand(reportDemand, INNER_RANKS)
}

/* At the root, the uses that advance has passed are those that are ready. */
inline advance() {
	do
	:: here.passed == here.useCount -> break
	:: else ->
		standIn();
		if
		:: pursued.arrived != ALL_SOURCES -> pursueMissing()
		:: else
		fi;
		if
		:: pursued.arrived != ALL_SOURCES -> break
		:: else -> sendUp(partUp, pursued.part, PURSUED_NUMBER)
		fi;
		/* Nothing reads these again, and clearing them lets spin merge states. */
		pursued.part = (_pid == 0 -> pursued.part : 0);
		pursued.probed = 0; pursued.expired = false; pursued.warned = false;
		here.overdue = (here.overdue > 0 -> here.overdue - 1 : 0);
		here.passed++
	od
}

inline answerDemand() {
	value = (VARIANT == ignoreIndex -> here.passed : value);
	if
	:: m.joined == ALL_SOURCES && VARIANT != joinedAnswers /* The parent is about to learn that it can stand in. */
	:: else ->
		check(inTurn, value <= here.passed);
		reach(staleDemand, value < here.passed);
		if
		:: value < here.passed /* The part is on its way. */
		:: else ->
			openUse(value);
			standIn();
			pursueMissing();
			if
			:: kind == expireDemand && !pursued.expired -> expire()
			:: else
			fi;
			toAdvance = BIT(name)
		fi
	fi
}

/* A rank's own calls, as in machinecalls.go. */

inline endCall(callNumber) {
	check(endsOnce, (here.unfinished & BIT(callNumber)) != 0);
	here.unfinished = here.unfinished & ~BIT(callNumber)
}

inline begin() {
	here.unfinished = here.unfinished | BIT(here.nextCall);
	if
	:: here.missed != 0 && VARIANT != offerMissed ->
		check(inStep, (here.missed & -here.missed) == BIT(here.nextCall)); /* It is the lowest number in the set. */
		here.missed = here.missed & ~BIT(here.nextCall);
		reach(lateCall, here.nextCall < here.firstUse);
		if
		:: here.nextCall < here.firstUse -> endCall(here.nextCall) /* Its use has been decided. */
		:: else
		fi
	:: else ->
		here.unoffered++;
		m.unoffered++;
		m.undecided++
	fi;
	here.nextCall++;
	here.made++
}

/* popUnoffered leaves the call's number in number. */
inline popUnoffered() {
	number = here.nextCall - here.unoffered;
	here.hadTurn = here.hadTurn >> 1;
	here.unoffered--;
	m.unoffered--
}

inline putIn() {
	if
	:: name == JOIN -> m.joinStage = ANNOUNCED
	:: name != JOIN && here.unoffered > 0 ->
		popUnoffered();
		check(inStep, number == PURSUED_NUMBER);
		pursued.call = COUNTED_CALL;
		unblocked = unblocked | (VARIANT == stayBlocked -> 0 : BIT(name))
	:: else ->
		here.missed = here.missed | BIT(PURSUED_NUMBER);
		pursued.call = MISSED_CALL
	fi
}

inline join() {
	m.joining = true;
	m.joinStage = (m.joinStage == NOT_ASKED -> WAITS_FOR_CALLS : m.joinStage);
	m.names[JOIN].nextCall++
}

/*
catchUp ends each event. Each round does the first thing that applies, since spin takes the options of a d_step in order.
The first stands for the Go code's direct calls of advance and advanceAll. Spin copies an inline to each place that calls
it, so having only one keeps the verifier quick to compile.
*/
#define LOWEST(set) ((set) & 1 -> 0 : ((set) & 2 -> 1 : 2))
inline catchUp() {
	do
	:: toAdvance != 0 ->
		name = (VARIANT == joinFirst && (toAdvance & BIT(JOIN)) -> JOIN : LOWEST(toAdvance));
		toAdvance = toAdvance & ~BIT(name);
		advance()
	:: unblocked != 0 -> /* This is one round of offerInOrder. */
		name = LOWEST(unblocked);
		if
		:: here.hadTurn & 1 ->
			popUnoffered();
			addPart(_pid, DATA(SELF), number, COUNTED_CALL)
		:: else -> unblocked = unblocked & ~BIT(name)
		fi
	:: m.joinStage == WAITS_FOR_CALLS && (m.unoffered == 0 || VARIANT == joinEarly) ->
		m.joinStage = ANNOUNCED;
		name = JOIN;
		addPart(_pid, DATA(SELF), here.nextCall - 1, NO_CALL)
	:: m.closeStage == WAITS_FOR_CALLS && (m.unoffered == 0 || VARIANT == closeEarly) ->
		m.closeStage = ANNOUNCED;
		noteClosing(_pid)
	:: else -> break
	od
}

inline endJoin() {
	m.joined = (VARIANT == stayJoined -> m.joined : 0);
	m.joinStage = NOT_ASKED;
	m.joining = false;
	m.joins++;
	for (name : 0 .. JOIN) {
		check(drained, here.useCount == 0);
		check(endsOnce, here.unfinished == 0);
		here.missed = (VARIANT == keepMissed -> here.missed : 0);
		here.firstUse = m.joins * CALLS;
		here.nextCall = m.joins * CALLS
	}
}

/* abandon fails the undecided calls of a rank that leaves. It also clears the rank, so that spin can merge states. */
inline abandon() {
	for (name : 0 .. JOIN) {
		do
		:: here.useCount > 0 -> dropOldestUse()
		:: here.unoffered > 0 && VARIANT != dropCalls -> popUnoffered(); endCall(number)
		:: else -> break
		od;
		check(endsOnce, here.unfinished == 0);
		here.passed = 0; here.overdue = 0; here.made = 0; here.missed = 0; here.nextCall = 0; here.firstUse = 0
	}
	m.joined = 0; m.closing = 0; m.undecided = 0; m.joinStage = 0; m.closeStage = 0; m.joins = 0; m.joining = false;
	m.left = true;
	reach(allLeft, ALL_LEFT);
	do
	:: len(unseen[_pid]) > 0 ->
		unseen[_pid] ? _, value, _;
		check(sameOrder, DOOMED(value))
	:: HAS_MAIL(0) -> FROM(0) ? _, _, _, _
	:: HAS_MAIL(1) -> FROM(1) ? _, _, _, _
	:: HAS_MAIL(2) -> FROM(2) ? _, _, _, _
	:: else -> break
	od
}

/* Decisions, as in decide.go. */

/* dropOldestUse also ends the use's call, unless that is a missed one that the rank has yet to begin. */
inline dropOldestUse() {
	if
	:: here.uses[0].call != NO_CALL && !(here.missed & BIT(here.firstUse)) -> endCall(here.firstUse)
	:: else
	fi;
	m.undecided = m.undecided - (here.uses[0].call == COUNTED_CALL);
	for (i : 0 .. CALLS - 1) {
		here.uses[i].part = here.uses[i + 1].part;
		here.uses[i].call = here.uses[i + 1].call;
		here.uses[i].arrived = here.uses[i + 1].arrived;
		here.uses[i].probed = here.uses[i + 1].probed;
		here.uses[i].expired = here.uses[i + 1].expired;
		here.uses[i].warned = here.uses[i + 1].warned
	}
	here.useCount--;
	here.firstUse++
}

/* release makes the oldest use of a name the root's next decision. */
inline release() {
	kind = decision;
	value = here.uses[0].part;
	number = here.firstUse;
	for (k : 0 .. RANKS - 1) {
		if
		:: machines[k].left -> check(sameOrder, DOOMED(value))
		:: else -> unseen[k] ! name, value, number
		fi
	}
}

inline checkDecision() {
	unseen[_pid] ? rootName, rootPart, rootNumber;
	check(sameOrder, name == rootName && value == rootPart && number == rootNumber);
	check(inStep, number == here.firstUse);
	if
	:: DOOMED(value)
	:: !DOOMED(value) && here.nextCall > number -> check(complete, (value & (DATA(SELF) | IDLE(SELF))) == DATA(SELF))
	:: else -> check(complete, m.joining && (value & (DATA(SELF) | IDLE(SELF))) == IDLE(SELF))
	fi;
	reach(success, name != JOIN && value == DATA(EVERYONE));
	reach(stall, (value & (ABSENT | CLOSED)) == ABSENT);
	reach(stoodIn, !DOOMED(value) && (value & IDLE(EVERYONE)));
	reach(allJoined, name == JOIN && !DOOMED(value));
	reach(joinFailed, name == JOIN && DOOMED(value));
	reach(closure, name != JOIN && (value & CLOSED))
}

inline decide() {
	checkDecision();
	sendDown(EVERYONE, decision, value, number);
	if
	:: here.passed > 0 ->
		here.passed--;
		dropOldestUse()
	:: else -> here.firstUse++ /* An ancestor has stood in for this rank. */
	fi;
	if
	:: name == JOIN && DOOMED(value) -> mustLeave = true
	:: name == JOIN && !DOOMED(value) -> endJoin()
	:: else
	fi
}

/* The ranks and their events. */

inline receive() {
	if
	:: kind == partUp -> addPart(sender, value, number, NO_CALL)
	:: kind == closingNotice -> noteClosing(sender)
	:: kind == decision -> decide()
	:: kind == probeDemand || kind == reportDemand || kind == expireDemand -> answerDemand()
	:: else /* The event was not a message. */
	fi;
	kind = 0
}

/*
checkWaits looks for what is stuck. The end state alone would not show it, since a rank that leaves fails all uses. When
only time or a rank's own choice can change anything, a use that remains must lack a rank that can still make its call.
*/
#define RESTS(r) (!machines[r].left && machines[r].unoffered == 0 && (r == 0 || len(UP(r)) + len(DOWN(r)) == 0))
#define AT_REST (!IS_READY(0) && !IS_READY(1) && !IS_READY(JOIN) && RESTS(0) && RESTS(1) && RESTS(RANKS - 1))
#define MAY_BEGIN(r) (!machines[r].left && !machines[r].joining && machines[r].closeStage == NOT_ASKED)
#define there machines[i].names[name]
inline checkWaits() {
	for (name : 0 .. JOIN) {
		check(drained, !(here.hadTurn & 1));
		for (i : 0 .. (AT_REST -> RANKS - 1 : -1)) {
			found = false;
			for (k : 0 .. RANKS - 1) {
				found = found || (MAY_BEGIN(k) && machines[k].names[name].nextCall <= there.firstUse)
			}
			check(drained, there.useCount == 0 || (found && !there.uses[0].expired && !DOOMED(there.uses[0].part)))
		}
	}
}

/*
These are the events of the name n, of the c-th of its unoffered calls, and of the neighbour r. A skip is there because a
loop may not end a d_step.
*/
#define BEGIN(n) :: d_step { MAY_BEGIN(_pid) && m.names[n].made < CALLS -> name = n; begin() }
#define OFFER(n, c) :: d_step { c < m.names[n].unoffered && !(m.names[n].hadTurn & BIT(c)) -> \
	name = n; here.hadTurn = here.hadTurn | BIT(c); unblocked = BIT(n) }
#define WARN(n) :: d_step { MAY_WARN(n, m.names[n].uses[m.names[n].passed]) -> name = n; warn(); skip }
#define RELEASE(n, allowed) :: d_step { _pid == 0 && IS_READY(n) && (allowed) -> name = n; release(); skip }
#define RECEIVE(r) :: d_step { HAS_MAIL(r) -> FROM(r) ? kind, name, value, number; sender = r }

#define MAY_AGE(n) (n < NAMES && m.names[n].passed + m.names[n].overdue < m.names[n].useCount)
#define MAY_WARN(n, use) (n <= JOIN && m.names[n].passed < m.names[n].useCount && \
	(CHILDREN & INNER_RANKS & ~use.arrived) && !use.expired && !use.warned)

/* Priorities can put the ready names in any order, except that a join that succeeds comes last. */
#define JOIN_IS_NEXT ((!IS_READY(0) && !IS_READY(NAMES - 1)) || DOOMED(m.names[JOIN].uses[0].part))

active [RANKS] proctype rank() {
	do
	:: atomic {
		if
		BEGIN(0) OFFER(0, 0) OFFER(0, 1) OFFER(0, 2) RELEASE(0, true)
#if NAMES > 1
		BEGIN(1) OFFER(1, 0) OFFER(1, 1) OFFER(1, 2) RELEASE(1, true)
#endif
		RELEASE(JOIN, JOIN_IS_NEXT || VARIANT == joinOvertakes)
		RECEIVE(0) RECEIVE(1) RECEIVE(2)
#ifndef NO_WARNINGS
		WARN(0) WARN(1) WARN(2)
#endif
#ifndef NO_TIMEOUTS
		:: MAY_AGE(0) || MAY_AGE(1) -> /* A tick finds any number of uses overdue, the older ones first. */
			do
			:: MAY_AGE(0) -> m.names[0].overdue++
			:: MAY_AGE(1) -> m.names[1].overdue++
			:: break
			od;
			toAdvance = ALL_NAMES
#endif
		:: d_step { MAY_BEGIN(_pid) && m.joins < JOINS -> join() }
		:: !m.left && m.closeStage == NOT_ASKED -> m.closeStage = WAITS_FOR_CALLS /* It may follow a join. */
		:: m.closeStage == ANNOUNCED && m.undecided == 0 && (!m.joining || VARIANT == leaveJoined) -> mustLeave = true
		:: !m.left && (HAS_LOST(0) || HAS_LOST(1) || HAS_LOST(2)) && VARIANT != ignoreLoss -> mustLeave = true
		fi;
		d_step {
			receive();
			catchUp();
			if
			:: mustLeave -> abandon()
			:: else -> checkWaits()
			fi;
			mustLeave = false
		}
	}
	:: ALL_LEFT -> break
	od
}
