// Package relay lets the layers above package collective pass the abort of one of their groups on to the others.
package relay
