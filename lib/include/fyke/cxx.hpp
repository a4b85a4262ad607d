/*
 * For C++, in place of FK_PIPELINE, FK_OPTIONS, FK_ROUTES, FK_OFFLOAD, FK_INITIALIZER and
 * &(fk_http_options){ ... }. Those make temporaries, which C++ ends with the statement. These
 * classes own their contents:
 *
 *     fk::pipeline pipeline = { { fk_http_server, { .max_body = 4096 } }, { &hello } };
 *     fk_server server = { .listen = "8080", .pipeline = pipeline };
 *
 * A list converts to the pointer that the library takes, which is valid while the list exists.
 * A temporary list does not convert, so that mistake does not compile. What the elements point to,
 * such as text, is not copied. No exception may leave a function that the library calls.
 */
#ifndef FYKE_CXX_HPP
#define FYKE_CXX_HPP

#include <fyke/offload.h>
#include <fyke/option.h>
#include <fyke/router.h>

#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

namespace fk
{

/* Rows of a struct, and the zeroed one that ends them. */
template <class Row> class table
{
  public:
    table(std::initializer_list<Row> rows) : rows_(rows)
    {
        rows_.emplace_back();
    }

    operator const Row *() const &
    {
        return rows_.data();
    }
    operator const Row *() const && = delete;

  private:
    std::vector<Row> rows_;
};

using options = table<fk_option>;
using routes = table<fk_route>;

/* A fk_stage, and the options that it was given as a value. Copies share those. */
class stage
{
  public:
    /* One that the library made, such as fk_router(routes) or fk_http_server(&options). */
    stage(fk_stage plain) : plain_(plain)
    {
    }

    /* Your handler. `cfg` is not copied. */
    stage(const fk_handler *handler, const void *cfg = nullptr, const char *name = nullptr)
        : plain_{ handler, cfg, name }
    {
    }

    /* A function that makes a stage, such as fk_http_server, with a copy of its options. */
    template <class Options> stage(fk_stage (*make)(const Options *), const Options &options)
    {
        auto copy = std::make_shared<Options>(options);
        plain_ = make(copy.get());
        owned_ = copy;
    }

    /* As FK_INITIALIZER. */
    static stage initializer(int (*run)(fk_ctx *ctx, void *arg), void *arg = nullptr)
    {
        auto cfg = std::make_shared<fk_initializer>(fk_initializer{ run, arg });
        return stage(&fk_initializer_handler, cfg.get()).owning(cfg);
    }

    /* As FK_OFFLOAD. */
    static stage offload(fk_executor *executor, const stage &inner)
    {
        auto cfg = std::make_shared<std::pair<fk_offload, stage>>(
            fk_offload{ executor, inner.plain_ }, inner);
        return stage(&fk_offload_handler, &cfg->first).owning(cfg);
    }

    /* For fk_pipeline_add_last() and the like. */
    operator fk_stage() const &
    {
        return plain_;
    }
    operator fk_stage() const && = delete;

  private:
    stage &owning(std::shared_ptr<const void> owned)
    {
        owned_ = std::move(owned);
        return *this;
    }

    fk_stage plain_;
    std::shared_ptr<const void> owned_;
};

/* A list of stages, from the socket's side to the application's. */
class pipeline
{
  public:
    pipeline(std::initializer_list<stage> stages)
        : stages_(stages), plain_(stages.begin(), stages.end())
    {
        plain_.emplace_back();
    }

    operator const fk_stage *() const &
    {
        return plain_.data();
    }
    operator const fk_stage *() const && = delete;

  private:
    std::vector<stage> stages_;
    std::vector<fk_stage> plain_;
};

} // namespace fk

#endif
