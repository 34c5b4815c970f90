package checkpointname

import "fmt"

// Of returns the name under which an iteration is saved.
func Of(iteration int) string { return fmt.Sprintf("checkpoint-%08d.safetensors", iteration) }
