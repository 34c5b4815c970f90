// Package backend defines what a collective plugin implements. The built-in back ends use the same door.
//
// A plugin needs only [Backend], which moves bytes between pairs of ranks. Package collective builds every collective
// on that, checks that the ranks agree, and adds in rank order. A plugin that has collectives of its own offers them
// through the optional interfaces, such as [AllReducer].
//
// A plugin that has collectives and nothing else, as NCCL does, is a [Library]. It gets the rest from a host back end.
//
// Pass a plugin to collective.New as a value, or [Register] it so that collective.Init can open it by name.
package backend
