package plugin_test

import (
	"fmt"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/examples/plugin"
)

// A program that imports the plugin can select it by name, in collective.Config or with VARFLOW_BACKEND.
func Example() {
	fmt.Println(collective.Available("unix"))
	// Output: true
}
