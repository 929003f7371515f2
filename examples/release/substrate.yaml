# REPO is the absolute path of a git repository. Neither server can reach beyond it.
mcpServers:
  git: {command: mcp-server-git, args: [--repository, "${REPO}"], isolation: shared}
  files: {command: mcp-server-filesystem, args: ["${REPO}"], isolation: shared}
functions:
  notes: notes.py
workflows: release.yaml
agents:
  releaser: {allow: [release.run, "git.*", files.read_text_file, files.write_file, notes.draft]}
