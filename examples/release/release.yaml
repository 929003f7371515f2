workflow: release
description: Add the commits since the last release to CHANGELOG.md, and commit that once a person agrees.
input:
  type: object
  required: [repo, version]
  properties:
    repo: {type: string, description: The repository's absolute path.}
    version: {type: string, pattern: '^\d+\.\d+\.\d+$'}
timeout: 2d
steps:
  # Otherwise the commit would take along, and the undo unstage, what someone else has staged.
  nothing_staged:
    call: git.git_diff_staged
    with: {repo_path: "${{ input.repo }}"}
    success: "!value.contains('diff --git')"
  log:
    call: git.git_log
    with: {repo_path: "${{ input.repo }}", max_count: 500}
    retry: 2
  old:
    call: files.read_text_file
    with: {path: "${{ input.repo }}/CHANGELOG.md"}
  draft:
    call: notes.draft
    with:
      version: ${{ input.version }}
      log: ${{ steps.log.value }}
      changelog: ${{ steps.old.value.content }}
  write:
    needs: nothing_staged
    call: files.write_file
    with: {path: "${{ input.repo }}/CHANGELOG.md", content: "${{ steps.draft.value.changelog }}"}
    undo:
      call: files.write_file
      with: {path: "${{ input.repo }}/CHANGELOG.md", content: "${{ steps.old.value.content }}"}
  stage:
    needs: write
    call: git.git_add
    with: {repo_path: "${{ input.repo }}", files: [CHANGELOG.md]}
    undo: {call: git.git_reset, with: {repo_path: "${{ input.repo }}"}}
  review:
    needs: stage
    approval: {question: "Release ${{ input.version }}?", details: "${{ steps.draft.value.changes }}"}
  commit:
    needs: review
    call: git.git_commit
    with: {repo_path: "${{ input.repo }}", message: "Release ${{ input.version }}"}
output:
  changes: ${{ steps.draft.value.changes }}
  approved_by: ${{ steps.review.value.approved_by }}
