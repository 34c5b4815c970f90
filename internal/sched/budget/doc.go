// Package budget counts the bytes that pending ops hold, and makes pushers wait for them in the order of their arrival.
package budget
