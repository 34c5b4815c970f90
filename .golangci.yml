version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    errcheck:
      # Printing to a terminal has no one to report to, and these calls of Close repeat what a wait has returned.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (*github.com/varflow/varflow/engine.Engine).Close
        - (*github.com/varflow/varflow/horovod.Session).Close
        - (*github.com/varflow/varflow/collective.Group).Close
        - (*github.com/varflow/varflow/kvstore.Store).Close
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: var-naming
        - name: receiver-naming
        - name: error-naming
        - name: unreachable-code
        - name: redefines-builtin-id
  exclusions:
    rules:
      # There a conversion rounds a product, which keeps it from being fused. unconvert knows that only of plain floats.
      - path: internal/data/kernel/descend\.go
        linters: [unconvert]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/varflow/varflow]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
