# A mix: each name has its directives. `agent eval` plays every entry; training draws them by weight.
plain: {weight: 4}
timeout: error timeout rate=0.3
rate limit: error rate_limit tool=log_in times=2
permission: error permission step=2
empty: empty times=1
partial: partial 1 times=1
small pages: page_size 1
near miss: near_miss
missing: missing
infeasible: infeasible
