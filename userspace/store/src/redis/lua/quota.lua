-- A quota: a hash of `label`, `plan`, the `latest` period with any holds, each earlier period under
-- its start, and under `START:NODE` what a node has handed over of the usage that it counted alone.
do
  local quota = {}
  meters[QUOTA] = quota

  local function decode(stored)
    local start, ends, changed, size, used, granted, overage, rest = unpack(PERIOD, stored)
    return {
      start = start, ends = ends, changed = changed, size = size, used = used, granted = granted,
      overage = overage,
    }, rest
  end

  local function encode(u)
    return pack(PERIOD, u.start, u.ends, u.changed, u.size, u.used, u.granted, u.overage)
  end

  local function read(c, field)
    local stored = call('HGET', c.key, field)
    return stored and decode(stored)
  end

  local function each_earlier(c, pattern, visit)
    local fields = call('HGETALL', c.key)
    for i = 1, #fields, 2 do
      if string.match(fields[i], pattern) then visit(fields[i], (decode(fields[i + 1]))) end
    end
  end

  local function allowance(u)
    local sum = u.size + u.granted
    return sum < UNLIMITED and sum or UNLIMITED
  end

  local function change(u, units)
    local used = add(u.used, units)
    if units < 0 then
      u.overage = add(u.overage, units)
    elseif used > allowance(u) then
      u.overage = u.overage + used - max(u.used, allowance(u))
    end
    u.used = used
  end

  local function includes(u, moment)
    return u and u.start * 1000000 <= moment and moment < u.ends * 1000000
  end

  local function load_latest(c)
    local stored, rest = call('HGET', c.key, 'latest')
    c.latest = false
    if stored then c.latest, rest = decode(stored) end
    if stored and rest <= #stored then read_holds(c, stored, rest) end
    c.usage, c.expires = c.latest, c.latest and c.latest.ends
  end

  local function load(c)
    load_latest(c)
    local u, changed = c.latest, second
    -- A lease is closed without naming a period, perhaps long after its own.
    local is_dated = c.b > 0
    if not u or is_dated and (u.changed < c.a or u.ends <= changed) then
      local start = u and max(c.a, min(u.ends, changed)) or c.a
      c.usage = { start = start, ends = c.b, changed = changed, size = c.limit, used = 0, granted = 0, overage = 0 }
    elseif is_dated then
      if changed > u.changed then u.changed = changed end
      if u.start < c.b then u.ends = c.b end
      u.size = c.limit
    end
    if c.holds then count_holds(c, c.usage.start * 1000000) end
  end

  local function save(c)
    local u, latest = c.usage, c.latest
    if latest and latest.start ~= u.start then
      call('HSET', c.key, whole(latest.start), encode(latest))
      each_earlier(c, '^%d', function(field, old)
        if old.ends * 1000000 + RETENTION <= now then call('HDEL', c.key, field) end
      end)
    end
    local state = c.holds and encode(u) .. packed_holds(c) or encode(u)
    call('HSET', c.key, 'latest', state, 'plan', c.plan)
    if not latest then call('HSET', c.key, 'label', c.label) end
    if c.expires ~= u.ends then call('PEXPIRE', c.key, time_to_live(u.ends * 1000000 + RETENTION)) end
  end

  function quota.span(c)
    return c.usage.start * 1000000, c.usage.ends * 1000000
  end

  function quota.room(c)
    return allowance(c.usage) - c.usage.used
  end

  function quota.spend(c, units, at)
    if includes(c.usage, at) then return change(c.usage, units) end
    if includes(c.latest, at) then return change(c.latest, units) end
    each_earlier(c, '^%d+$', function(field, u)
      if not includes(u, at) then return end
      change(u, units)
      call('HSET', c.key, field, encode(u))
    end)
  end

  function quota.check(c)
    load(c)
    local limit = allowance(c.usage)
    return limit == UNLIMITED or limit > 0 and c.usage.used + (c.blocks and c.held or 0) + c.cost <= limit
  end

  function quota.commit(c, admitted)
    local u = c.usage
    local charged = admitted and c.cost > 0
    if charged then change(u, c.cost) end
    if charged or c.dirty then save(c) end
    return allowance(u), u.used, c.fits and now or u.ends * 1000000, u.ends * 1000000
  end

  function quota.adjust(c, charged_at)
    load_latest(c)
    if not c.latest then return end
    quota.spend(c, c.cost, charged_at)
    save(c)
  end

  function quota.grant(c)
    load(c)
    c.usage.granted = add(c.usage.granted, c.cost)
    save(c)
  end

  function quota.reset(c)
    load(c)
    if c.usage.used == 0 then return end
    c.usage.used, c.usage.overage = 0, 0
    save(c)
  end

  -- Stores the period that the charge brings, or what `merge` makes of it and the stored one.
  local function take_in(c, merge)
    local u = decode(c.numbers)
    load_latest(c)
    if c.latest and u.start < c.latest.start then
      local stored = read(c, whole(u.start))
      return call('HSET', c.key, whole(u.start), encode(stored and merge(stored, u) or u))
    end
    c.usage = c.latest and c.latest.start == u.start and merge(c.latest, u) or u
    save(c)
  end

  function quota.restore(c)
    take_in(c, function(stored, u)
      return (u.used > stored.used or u.used == stored.used and u.granted > stored.granted) and u or stored
    end)
  end

  -- Adds what a node has counted since it last handed this period over. The cost names the node.
  function quota.hand_over(c)
    local field = whole(decode(c.numbers).start) .. ':' .. whole(c.cost)
    local before = read(c, field) or { used = 0, granted = 0 }
    take_in(c, function(stored, u)
      stored.granted = add(stored.granted, u.granted - before.granted)
      change(stored, u.used - before.used)
      return stored
    end)
    call('HSET', c.key, field, c.numbers)
  end
end

