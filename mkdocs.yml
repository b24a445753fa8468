# `make docs` builds the site with Zensical, which reads this format.
site_name: MCPToolForge
use_directory_urls: false # So that the site also works when it is opened from disk.

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Start: index.md
  - Write a server:
      - tutorial.md
      - tools.md
      - writes.md
      - context.md
      - composing.md
      - extensions.md
      - openapi.md
      - testing.md
      - hosts.md
      - migrating.md
  - Protect a host:
      - how-to-protect.md
      - gateway.md
      - rules.md
      - planted-instructions.md
  - Run it for a team:
      - how-to-team.md
      - auth.md
      - approvals.md
      - audit.md
      - deploying.md
      - watching.md
  - For everyone:
      - security.md
      - cli.md
      - settings.md
      - tested.md
      - performance.md
      - architecture.md
