# A nightly settlement on China's working days. From this folder:
#
#   export SETTLEMENT_TOKEN=... OPS_MAIL_URL='mailtos://USER:PASSWORD@example.com?to=ops@example.com'
#   tickwheel apply jobs.yaml
#   TICKWHEEL_TOKEN=$SETTLEMENT_TOKEN tickwheel executor settlement:executor
apps:
  - name: settlement
    token_env: SETTLEMENT_TOKEN
    alerts: [ops-mail]

calendars:
  - name: china
    country: CN

channels:
  - name: ops-mail
    url_env: OPS_MAIL_URL

jobs:
  - app: settlement
    name: settle-payments
    cron: "0 0 22 * * ?"
    zone: Asia/Shanghai
    calendar: china
    handler: settle_payments
    shards: 8
    retries: 2
    retry_delay: 5m
    timeout: 30m
    alerts:
      no_success_for: 26h   # holidays do not count

  - app: settlement
    name: settle-refunds
    cron: "0 0 22 * * ?"
    zone: Asia/Shanghai
    calendar: china
    handler: settle_refunds
    timeout: 30m

  - app: settlement
    name: close-books
    depends_on: [settle-payments, settle-refunds]
    handler: close_books
    timeout: 10m
