-- A quota: a hash of `latest`, `label`, `plan`, and each earlier period under its start.
do
  local function decode(stored)
    local u = {}
    u.start, u.ends, u.changed, u.size, u.used, u.granted, u.overage = unpack('>ddddddd', stored)
    return u
  end

  local function encode(u)
    return pack('>ddddddd', u.start, u.ends, u.changed, u.size, u.used, u.granted, u.overage)
  end

  local function each_period(c, visit)
    local fields = call('HGETALL', c.key)
    for i = 1, #fields, 2 do
      if fields[i] ~= 'label' and fields[i] ~= 'plan' then visit(fields[i], decode(fields[i + 1])) end
    end
  end

  local function load_latest(c)
    local stored = call('HGET', c.key, 'latest')
    c.latest = stored and decode(stored)
    return c.latest
  end

  local function load(c)
    local latest, changed = load_latest(c), floor(now / 1000000)
    local u = { start = c.a, ends = c.b, changed = changed, size = c.limit, used = 0, granted = 0, overage = 0 }
    if latest and (latest.changed < c.a or latest.ends <= changed) then
      u.start = max(c.a, min(latest.ends, changed))
    elseif latest then
      u.start, u.used, u.granted, u.overage = latest.start, latest.used, latest.granted, latest.overage
      u.changed = max(changed, latest.changed)
      if latest.start >= c.b then u.ends = latest.ends end
    end
    return u
  end

  local function save(c, u)
    local latest = c.latest
    if latest and latest.start ~= u.start then
      call('HSET', c.key, whole(latest.start), encode(latest))
      each_period(c, function(field, old)
        if old.ends * 1000000 + RETENTION <= now then call('HDEL', c.key, field) end
      end)
    end
    call('HSET', c.key, 'latest', encode(u), 'label', c.label, 'plan', c.plan)
    if not latest or latest.ends ~= u.ends then
      call('PEXPIRE', c.key, time_to_live(u.ends * 1000000 + RETENTION))
    end
  end

  local function allowance(u)
    return min(u.size + u.granted, UNLIMITED)
  end

  local function change(u, units)
    local used = add(u.used, units)
    u.overage = units >= 0 and u.overage + max(used - max(u.used, allowance(u)), 0) or add(u.overage, units)
    u.used = used
  end

  meters.quota = {}

  function meters.quota.check(c)
    c.usage = load(c)
    local limit = allowance(c.usage)
    return limit == UNLIMITED or limit > 0 and c.usage.used + c.cost <= limit
  end

  function meters.quota.commit(c, admitted)
    local u = c.usage
    if admitted and c.cost > 0 then
      change(u, c.cost)
      save(c, u)
    end
    return allowance(u), u.used, c.fits and now or u.ends * 1000000, u.ends * 1000000
  end

  function meters.quota.adjust(c)
    local function correct(field, u)
      if charged_at < u.start * 1000000 or charged_at >= u.ends * 1000000 then return false end
      change(u, c.cost)
      return call('HSET', c.key, field, encode(u))
    end
    if load_latest(c) and not correct('latest', c.latest) then each_period(c, correct) end
  end

  function meters.quota.grant(c)
    local u = load(c)
    u.granted = min(u.granted + c.cost, UNLIMITED)
    save(c, u)
  end

  function meters.quota.reset(c)
    local u = load(c)
    if u.used == 0 then return end
    u.used, u.overage = 0, 0
    save(c, u)
  end

  -- Takes in an exported period, which stands packed in place of the cost. The larger count wins.
  function meters.quota.restore(c)
    local u, latest = decode(c.packed), load_latest(c)
    local function beats(other)
      return u.used > other.used or u.used == other.used and u.granted > other.granted
    end
    if latest and u.start < latest.start then
      local stored = call('HGET', c.key, whole(u.start))
      if not stored or beats(decode(stored)) then call('HSET', c.key, whole(u.start), encode(u)) end
    elseif not latest or latest.start < u.start or beats(latest) then
      save(c, u)
    end
  end
end

