// Command chart draws a table from compare as bars: chart TABLE.csv PICTURE.svg. It is a module of its own, so that
// users of varflow do not depend on a plotting library.
package main
