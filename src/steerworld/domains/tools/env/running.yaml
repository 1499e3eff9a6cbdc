# What makes spec.yaml a spec that runs: each tool's result, and the effects that spec.yaml reads from results instead.
version: 2
tools:
  log_in:
    effects:
      - {record: login, set: customer_id, to: args.customer_id}
    result: {customer_id: args.customer_id, logged_in: "true"}
  get_account:
    result: customer
  list_orders:
    result:
      orders: slice(orders, 0, 3)
      next: "count > 3 ? orders[2].order_id : null"
  get_order:
    result: order
  search_products:
    result: {matches: "slice(matches, 0, 40)"}
  place_order:
    effects:
      - create: orders
        key: new_id
        to:
          order_id: key
          customer_id: login.customer_id
          item: label
          product_id: args.product_id
          quantity: int(args.quantity)
          cost: cost
          status: "'pending'"
          age: "0"
          city: customer.city
          carrier: varies('post')
          days: varies(5)
      - {record: customer, set: balance, to: old - cost}
      - {record: stock, set: units, to: old - int(args.quantity)}
      - {record: login, set: orders_placed, to: old + 1}
    result: new_orders
  cancel_order:
    effects:
      - {record: customer, set: balance, to: old + order.cost}
      - {record: stock, set: units, to: old + order.quantity}
      - {record: order, set: status, to: "'cancelled'"}
    result: order
  change_city:
    effects:
      - {record: order, set: city, to: args.city}
    result: order
  request_refund:
    effects:
      - create: refunds
        key: args.order_id
        to: {order_id: key, reason: args.reason, amount: order.cost, status: "'pending'"}
      - {record: order, set: status, to: "'returned'"}
      - create: refunds
        key: args.order_id
        to: {order_id: key, reason: args.reason, amount: order.cost, status: "'paid'"}
        after: 2
      - {record: customer, set: balance, to: old + order.cost, after: 2}
    result: new_refunds
  get_refund:
    result: refund
  close_ticket:
    effects:
      - {record: login, set: outcome, to: args.outcome}
      - {record: login, set: answer, to: "int(otherwise(args.answer, 0))"}
    result: {outcome: args.outcome, answer: "int(otherwise(args.answer, 0))"}
