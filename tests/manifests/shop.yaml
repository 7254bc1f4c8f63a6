# The shop's chores
id: shop
x-defaults: &defaults
  folder: Shop
  timeZone: Europe/Berlin
jobs:
  - <<: *defaults
    name: nightly
    schedule: 30 2 * * *
    flowGroupTarget:
      steps:
        - [{job: summary}]
        - [{job: tell}, {job: tidy}]
  - name: summary
    flowTarget:
      sources: [orders]
      nodes:
        - {name: totals, sql: select count(*) from orders}
        - {output: totals, publish: {name: totals}}
  - name: orders
    datasourceTarget: {connection: shop, query: select 1 as id}
  - <<: *defaults
    name: tell
    description: Grüße to the office
    schedule: "*/5 9 * * *"
    skipCalendars: [closed]
    labels: {country: no, release: 1.10, opens: 05:30}
    httpTarget:
      url: https://target.example/hook?day={{slotwise.scheduledTime|date}}
      headers:
        Authorization: Bearer ${HOOK_TOKEN}
      body: {count: 3, open: true, day: 2030-01-31, code: "1e3", nothing: null}
  - name: tidy
    scriptTarget:
      environment: tools
      language: shell
      code: |
        echo "${HOME}"
        echo done
connections:
  - name: shop
    kind: sql
    url: postgresql://shop@db.example/shop
    secret: ${SHOP_PASSWORD}
environments:
  - name: tools
    secrets:
      API_KEY: ${TOOLS_KEY}
calendars:
  - name: closed
    dates: [12-24, 2030-05-01]
    windows: [{days: [sun], from: 05:30, to: 12:00}]
grants:
  - {user: viewer, right: VIEW, folder: Shop}
