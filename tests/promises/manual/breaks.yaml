# Deliberate breaks of what the manual of release 0.2.0 shows. The files in pages/ are never edited: the tests apply
# these entries to them, in order, as they read them.
#
#   page:       a file of pages/, without its extension
#   old:        whole words of that page, replaced wherever they stand in it
#   new:        what users write now; or null, which withdraws every example, flag and name that holds `old`
#   changelog:  the line of CHANGELOG.md that tells users, or enough of it to tell it from the others

- page: checkpoints
  old: python -m tests.promises.record
  new: null
  changelog: "`python -m tests.promises.record` is gone"

- page: clusters
  old: scripts/checks/two_nodes.py
  new: scripts/checks/cluster.py
  changelog: "`scripts/checks/two_nodes.py` is now `scripts/checks/cluster.py`"

- page: self-paced
  old: --config translation/self-paced
  new: --config translation/self-paced --model.pacing SelectivePacing
  changelog: "The default pacing of `SelfPacedTranslator` and `translation/self-paced` is `ConfidencePacing`"
